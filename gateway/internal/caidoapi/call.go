package caidoapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"sync/atomic"

	"github.com/graph-gophers/graphql-go"
	gqlerrors "github.com/graph-gophers/graphql-go/errors"
	"github.com/outlatch/outlatch/gateway/internal/control"
)

// What one operation may take from the store. Aliases and nested lists would
// otherwise let a short document ask for any amount.
const (
	maxReads = 5000
	maxItems = 200_000
	maxBytes = 128 << 20
)

type operation struct {
	Query         string         `json:"query"`
	OperationName string         `json:"operationName"`
	Variables     map[string]any `json:"variables"`
}

// root resolves the root fields.
type root struct{ *Server }

// A call is one operation in progress.
type call struct {
	request *http.Request
	// Both are nil without a valid token.
	*workspace
	traffic *control.Traffic

	reads, items, bytes atomic.Int64
}

type callKey struct{}

func (s *Server) newCall(r *http.Request, authorization string) *call {
	c := &call{request: r}
	if client, ok := s.verify(authorization); ok {
		if c.traffic = s.cfg.Traffic(client); c.traffic != nil {
			c.workspace = s.workspace(client)
		}
	}
	return c
}

func (c *call) into(ctx context.Context) context.Context { return context.WithValue(ctx, callKey{}, c) }

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// authorize is the only way from a resolver to a client's data. It counts as one read.
func authorize(ctx context.Context) (*call, error) {
	c := callOf(ctx)
	if c.workspace == nil {
		return nil, errInvalidToken
	}
	if c.reads.Add(1) > maxReads {
		return nil, fmt.Errorf("the operation needs more than %d look-ups; ask for less at a time", maxReads)
	}
	return c, nil
}

func (c *call) spendItems(n int) error {
	if c.items.Add(int64(n)) > maxItems {
		return fmt.Errorf("the answer would hold more than %d items; ask for less at a time", maxItems)
	}
	return nil
}

func (c *call) spendBytes(n int) error {
	if c.bytes.Add(int64(n)) > maxBytes {
		return fmt.Errorf("the answer would hold more than %d MiB; ask for fewer requests at a time", maxBytes>>20)
	}
	return nil
}

// refill gives each event of a subscription the allowance of an operation.
func (c *call) refill() {
	c.reads.Store(0)
	c.items.Store(0)
	c.bytes.Store(0)
}

// Clients made for Caido 0.55 declare the filter as a scalar.
var scalarFilter = regexp.MustCompile(`(\$filter\s*:\s*HTTPQL)\b`)

func (s *Server) execute(ctx context.Context, op operation) *graphql.Response {
	response := s.schema.Exec(ctx, op.Query, op.OperationName, op.Variables)
	invalid := slices.ContainsFunc(response.Errors, func(e *gqlerrors.QueryError) bool { return e.Rule != "" })
	if invalid && scalarFilter.MatchString(op.Query) {
		if code, ok := op.Variables["filter"].(string); ok {
			op.Variables["filter"] = map[string]any{"code": code}
		}
		response = s.schema.Exec(ctx, scalarFilter.ReplaceAllString(op.Query, "${1}Input"), op.OperationName, op.Variables)
	}
	response.Errors = response.Errors[:min(len(response.Errors), 10)]
	return response
}

func failure(message string) *graphql.Response {
	return &graphql.Response{Errors: []*gqlerrors.QueryError{{Message: message}}}
}

// An authorizationError carries the extension on which Caido's clients log in again.
type authorizationError struct {
	error
	reason string
}

func (e authorizationError) Extensions() map[string]any {
	return map[string]any{"CAIDO": map[string]any{"code": "AUTHORIZATION", "reason": e.reason}}
}

var (
	errInvalidToken = authorizationError{errors.New("no valid token: call loginAsGuest and send its token as a bearer token"), "INVALID_TOKEN"}
	errNoGuest      = authorizationError{errors.New("guest login is offered only to loopback, attached sandboxes and configured clients"), "FORBIDDEN"}
)
