package caidomirror

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

const tokenAdvice = "put an access token in the file named by --caido-token-file"

const loginAsGuest = `mutation Login {
  login: loginAsGuest { token { accessToken refreshToken expiresAt } error { ... on UserError { code } } }
}`

const refreshToken = `mutation Refresh($token: Token!) {
  login: refreshAuthenticationToken(refreshToken: $token) { token { accessToken refreshToken expiresAt } error { ... on UserError { code } } }
}`

// A token is spelled as in the token cache of Caido's own clients.
type token struct {
	AccessToken  string `json:"accessToken"`
	RefreshToken string `json:"refreshToken,omitempty"`
	ExpiresAt    string `json:"expiresAt,omitempty"`
}

// A login is a guest's unless it has a file.
type login struct {
	token
	file   string
	onDisk token // what the file held when last read or written
	warn   func(msg string, args ...any)
}

// renew replaces a token that is missing or no longer accepted.
func (c *client) renew(ctx context.Context) error {
	l := &c.login
	if l.file == "" {
		return c.obtain(ctx, loginAsGuest, nil, "Caido refuses guests (%s); start it with --allow-guests, or "+tokenAdvice)
	}
	// The operator may have put a new token there since.
	stored, err := readToken(l.file)
	if err != nil {
		return blockedf(stateUnauthorized, "%v", err)
	}
	if stored != l.onDisk {
		l.token, l.onDisk = stored, stored
		if stored.AccessToken != "" && stored.RefreshToken == "" {
			return nil
		}
	}
	if l.RefreshToken == "" {
		return blockedf(stateUnauthorized, "Caido does not accept the token in %s; put a current access token there (a personal access token is not one)", l.file)
	}
	err = c.obtain(ctx, refreshToken, map[string]any{"token": l.RefreshToken}, "Caido did not refresh the token (%s); "+tokenAdvice)
	if err != nil {
		return err
	}
	if err := writeToken(l.file, l.token); err != nil {
		l.warn("the refreshed Caido token will be lost at the next start", "error", err)
		return nil
	}
	l.onDisk = l.token
	return nil
}

func (c *client) obtain(ctx context.Context, document string, variables map[string]any, refusal string) error {
	var result struct {
		Login struct {
			Token *token
			Error struct{ Code string }
		}
	}
	err := c.post(ctx, "", document, variables, &result)
	if r := asRejection(err); r != nil {
		return blockedf(stateUnauthorized, refusal, r.message)
	}
	if err != nil {
		return err
	}
	got := result.Login.Token
	if got == nil {
		return blockedf(stateUnauthorized, refusal, excerpt(result.Login.Error.Code))
	}
	if got.RefreshToken == "" {
		got.RefreshToken = c.login.RefreshToken
	}
	c.login.token = *got
	return nil
}

// readToken reads a bare access token, or JSON with accessToken and refreshToken.
func readToken(file string) (token, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return token{}, fmt.Errorf("reading the Caido token: %w", err)
	}
	data = bytes.TrimSpace(data)
	var t token
	if !bytes.HasPrefix(data, []byte("{")) {
		t.AccessToken = string(data)
	} else if json.Unmarshal(data, &t) != nil {
		t = token{}
	}
	if t.AccessToken == "" && t.RefreshToken == "" || bytes.ContainsAny([]byte(t.AccessToken), " \r\n") {
		return token{}, fmt.Errorf(`%s holds no Caido token: write an access token alone, or {"accessToken": "...", "refreshToken": "..."}`, file)
	}
	return t, nil
}

// writeToken writes in place. A new file would lose the old one's owner, and
// the mount that hides it from a sandbox.
func writeToken(file string, t token) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(f).Encode(t), f.Sync(), f.Close())
}
