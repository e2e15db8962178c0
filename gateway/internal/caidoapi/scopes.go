package caidoapi

import (
	"context"
	"errors"

	"github.com/graph-gophers/graphql-go"
	"github.com/outlatch/outlatch/gateway/api"
)

type scope struct {
	ID                  graphql.ID
	Name                string
	Allowlist, Denylist []string
	Indexed             bool
}

func newScope(s api.Scope) *scope {
	return &scope{ID: formatID(s.ID), Name: s.Name, Allowlist: s.Allowlist, Denylist: s.Denylist, Indexed: true}
}

type scopeInput struct {
	Name                string
	Allowlist, Denylist []string
}

type scopePayload struct {
	Scope *scope
	Error *userError
}

func (r *root) Scopes(ctx context.Context) ([]*scope, error) {
	c, err := authorize(ctx)
	if err != nil {
		return nil, err
	}
	saved, err := c.traffic.Scopes(ctx)
	if err != nil {
		return nil, err
	}
	scopes, items := make([]*scope, len(saved)), len(saved)
	for i, s := range saved {
		scopes[i] = newScope(s)
		items += len(s.Allowlist) + len(s.Denylist)
	}
	return scopes, c.spendItems(items)
}

func (r *root) Scope(ctx context.Context, args struct{ ID graphql.ID }) (*scope, error) {
	c, err := authorize(ctx)
	if err != nil {
		return nil, err
	}
	saved, err := c.traffic.Scope(ctx, string(args.ID))
	if err != nil {
		return nil, unlessMissing(err)
	}
	return newScope(saved), nil
}

func (r *root) CreateScope(ctx context.Context, args struct{ Input scopeInput }) (scopePayload, error) {
	return saveScope(ctx, 0, args.Input)
}

func (r *root) UpdateScope(ctx context.Context, args struct {
	ID    graphql.ID
	Input scopeInput
}) (scopePayload, error) {
	return saveScope(ctx, parseID(args.ID), args.Input)
}

func saveScope(ctx context.Context, id int64, in scopeInput) (scopePayload, error) {
	c, err := authorize(ctx)
	if err != nil {
		return scopePayload{}, err
	}
	saved, err := c.traffic.SaveScope(ctx, api.Scope{ID: id, Name: in.Name, Allowlist: in.Allowlist, Denylist: in.Denylist})
	refused, _ := errors.AsType[*api.Error](err)
	switch {
	case err == nil:
		return scopePayload{Scope: newScope(saved)}, nil
	case refused == nil:
		return scopePayload{}, err
	case len(refused.Terms) > 0:
		return scopePayload{Error: &userError{typeName: "InvalidGlobTerms", Code: "INVALID_GLOB_TERMS", Terms: refused.Terms}}, nil
	}
	return scopePayload{Error: otherError(refused.Message)}, nil
}

type deleteScopePayload struct{ DeletedID graphql.ID }

func (r *root) DeleteScope(ctx context.Context, args struct{ ID graphql.ID }) (deleteScopePayload, error) {
	c, err := authorize(ctx)
	if err != nil {
		return deleteScopePayload{}, err
	}
	return deleteScopePayload{args.ID}, c.traffic.DeleteScope(ctx, string(args.ID))
}
