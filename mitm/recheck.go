package mitm

import (
	"errors"
	"net/http"
	"net/netip"

	"github.com/outlatch/outlatch/egress"
)

// Recheck ends the exchanges, replays, tunnels and idle origin connections that their
// client's policy no longer allows, and no others. Call it after a policy has changed.
func (p *Proxy) Recheck() {
	p.generation.Add(1)
	for _, srv := range p.listening() {
		for _, s := range srv.snapshot() {
			s.recheck()
		}
	}
	for s := range p.replays.Range {
		s.(*session).recheck()
	}
	p.pool.retain(func(o *originConn) bool {
		client := p.cfg.Identify(o.peer)
		return client != nil && o.allowedBy(client.Policy, o.key.connection())
	})
}

func (s *session) recheck() {
	for _, f := range s.snapshot() {
		f.recheck()
	}
}

// track makes the flow subject to Recheck, and catches up with one that it has just missed.
func (f *flow) track(addr netip.Addr) {
	f.mu.Lock()
	f.tracked, f.reached = true, addr
	f.mu.Unlock()
	if f.proxy.generation.Load() != f.generation {
		f.recheck()
	}
}

func (f *flow) recheck() {
	f.mu.Lock()
	tracked, addr := f.tracked, f.reached
	f.mu.Unlock()
	if !tracked {
		return
	}
	client := f.proxy.cfg.Identify(f.peer)
	if client == nil || client.Policy == nil || client.Name != f.client.Name || !f.stillAllowed(client.Policy, addr) {
		f.abort(&failure{status: http.StatusForbidden, code: codeDenied, byClient: true,
			cause: errors.New("the policy changed and no longer allows it")})
	}
}

func (f *flow) stillAllowed(policy *egress.Policy, addr netip.Addr) bool {
	r, why := f.dest.route(policy, f.query, f.hosts)
	unread := f.exchange == nil && f.query.Layer == egress.Web
	if why != nil || unread && !r.decision.Passthrough {
		return false
	}
	// Another rule keeps it alive only if that rule is for where it really went.
	if r.flow.Host != f.route.flow.Host && addr != f.dest.host.Addr() {
		return false
	}
	r.flow.Addr = addr
	return policy.Decide(r.flow).Passes()
}
