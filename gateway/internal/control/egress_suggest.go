package control

import (
	"cmp"
	"context"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/gateway/internal/suggest"
)

// Suggest returns few rules that would allow the recorded denials and audited traffic.
func (e *Egress) Suggest(ctx context.Context) ([]api.Suggestion, error) {
	if e.traffic == nil {
		return []api.Suggestion{}, nil
	}
	denials, err := e.traffic.Denials(ctx, api.Selection{})
	if err != nil {
		return nil, err
	}
	s := e.current.Load()
	return suggest.Rules(denials, func(sandbox string) *egress.Policy {
		return cmp.Or(s.client(sandbox), s.everyone).Policy
	}), nil
}
