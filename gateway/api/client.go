package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// A Client calls one gateway. It is safe for concurrent use.
//
// An operation that the gateway refuses returns an [*Error]. Any other error
// means that no whole answer came, so a change may or may not have been made.
type Client struct {
	base  string
	token string
	http  http.Client
}

// NewClient returns a client for the gateway at baseURL, such as
// "http://127.0.0.1:9480". The control socket needs no token. A nil transport
// connects directly, whatever the proxy variables say.
func NewClient(baseURL, token string, transport http.RoundTripper) *Client {
	if transport == nil {
		transport = &http.Transport{}
	}
	return &Client{
		base:  strings.TrimSuffix(baseURL, "/") + "/api/v1",
		token: strings.TrimSpace(token),
		http:  http.Client{Transport: transport},
	}
}

// open sends a request and returns its successful reply, which the caller closes.
func (c *Client) open(ctx context.Context, method, path string, in any) (*http.Response, error) {
	var body io.Reader
	if in != nil {
		data, err := json.Marshal(in)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(data)
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		return nil, err
	}
	if in != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := c.http.Do(req)
	if cause, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("the gateway did not answer: %w", cause.Err)
	} else if err != nil {
		return nil, err
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp, nil
	}
	defer resp.Body.Close()
	var refusal Error
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&refusal) != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("%s answered %s, and not as an outlatch gateway would", req.URL.Host, resp.Status)
	}
	refusal.Status = resp.StatusCode
	return nil, &refusal
}

func call[Out any](ctx context.Context, c *Client, method, path string, in any) (Out, error) {
	var out Out
	resp, err := c.open(ctx, method, path, in)
	if err != nil {
		return out, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err == nil {
		err = json.Unmarshal(data, &out)
	}
	if err != nil {
		return out, fmt.Errorf("reading the gateway's answer: %w", err)
	}
	return out, nil
}

func get[Out any](ctx context.Context, c *Client, path string, p params) (Out, error) {
	return call[Out](ctx, c, http.MethodGet, p.on(path), nil)
}

// params are query parameters; those with a zero value are not sent.
type params map[string]any

func (p params) on(path string) string {
	values := url.Values{}
	for name, v := range p {
		if v != "" && v != 0 && v != int64(0) && v != false {
			values.Set(name, fmt.Sprint(v))
		}
	}
	if len(values) == 0 {
		return path
	}
	return path + "?" + values.Encode()
}
