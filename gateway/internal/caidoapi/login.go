package caidoapi

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"strings"
	"time"
)

// tokenLifetime outlasts a scan: Strix logs in once and never refreshes.
const tokenLifetime = 30 * 24 * time.Hour

type authenticationToken struct {
	AccessToken  tokenText
	RefreshToken *tokenText
	ExpiresAt    dateTime
	Scopes       []string
}

type loginPayload struct {
	Token *authenticationToken
	Error *userError
}

func (r *root) LoginAsGuest(ctx context.Context) (loginPayload, error) {
	client, ok := r.cfg.Guest(callOf(ctx).request)
	if !ok {
		return loginPayload{}, errNoGuest
	}
	expires := time.Now().Add(tokenLifetime)
	return loginPayload{Token: &authenticationToken{AccessToken: tokenText(r.mint(client, expires)), ExpiresAt: dateTime{expires}}}, nil
}

// mint returns a token that is its own record: a signature, the expiry and the
// client's name. Logging in therefore costs no memory and survives a restart.
func (s *Server) mint(client string, expires time.Time) string {
	claim := append(binary.BigEndian.AppendUint64(nil, uint64(expires.Unix())), client...)
	return base64.RawURLEncoding.EncodeToString(append(s.sign(claim), claim...))
}

func (s *Server) verify(authorization string) (client string, ok bool) {
	if scheme, token, found := strings.Cut(authorization, " "); found && strings.EqualFold(scheme, "Bearer") {
		authorization = token
	}
	token, err := base64.RawURLEncoding.DecodeString(authorization)
	if err != nil || len(token) < sha256.Size+8 {
		return "", false
	}
	signature, claim := token[:sha256.Size], token[sha256.Size:]
	expires := time.Unix(int64(binary.BigEndian.Uint64(claim)), 0)
	return string(claim[8:]), hmac.Equal(signature, s.sign(claim)) && time.Now().Before(expires)
}

func (s *Server) sign(claim []byte) []byte {
	mac := hmac.New(sha256.New, s.cfg.Key)
	mac.Write([]byte("caido guest\x00"))
	mac.Write(claim)
	return mac.Sum(nil)
}
