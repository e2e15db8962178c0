package mitm

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/outlatch/outlatch/egress"
)

// chainField carries the proxy's id through the chain, so that it knows a request that comes back.
const chainField = "x-outlatch-chain"

// mayChain reports whether the chain can carry the exchange, and may see it.
func (x *exchange) mayChain(key poolKey, grpc, plain bool) bool {
	switch {
	case x.proxy.cfg.Chain == nil:
		return false
	case x.secrets != nil, key.tls && x.proxy.clientCertificate(key.serverName) != nil:
		x.note("sent round the chained proxy, which must not see this host's credentials")
		return false
	case grpc, x.request.Ambiguous != "", x.route.foreign, !key.tls && !plain, key.tls && key.serverName != key.host:
		x.note("sent round the chained proxy, which could not carry it unchanged")
		return false
	}
	return true
}

// connectChain applies the address guard first, since the chain makes the last dial and knows no policy.
func (f *flow) connectChain(ctx context.Context, key poolKey) (*originConn, *failure) {
	p, flow, policy := f.proxy, f.route.flow, f.client.Policy
	o, host := new(originConn), flow.Host
	addrs, err := p.cfg.Dialer.Resolve(ctx, policy, flow)
	if dial, ok := errors.AsType[*egress.DialError](err); err != nil && (!ok || dial.Code != codeDNS || p.cfg.Upstream == nil) {
		return nil, dialFailure(flow, err)
	}
	if err == nil {
		o.addr = addrs[0]
	}
	if len(policy.StaticHost(host.Name())) > 0 {
		host = egress.HostOf(o.addr) // the chain has never heard of the name
	}
	why, err := f.through(ctx, p.cfg.Chain.URL, o, host, key)
	switch {
	case errors.Is(err, errOwnPort):
		return o, chainLoop()
	case err != nil:
		return o, chainFailure(p.cfg.Chain.URL, err)
	}
	return o, why
}

func chainFailure(u *url.URL, err error) *failure {
	return &failure{code: codeUnreachable, chainDown: true, cause: fmt.Errorf("the chained proxy %s is down: %w", u.Host, err)}
}

func chainLoop() *failure {
	why := refusal(http.StatusLoopDetected, codeProtocol, "loop: the chained proxy leads back to this gateway")
	why.advice = "Remove the gateway from the chained proxy's upstream settings, or stop chaining through it."
	return why
}

func (p *Proxy) countChained(why *failure) *failure {
	if why != nil {
		return why
	}
	p.chained.Add(1)
	if p.chainDown.Load() && p.chainDown.Swap(false) {
		p.cfg.Logger.Info("the chained proxy is back")
	}
	return nil
}

// bypassChain returns nil if an exchange may go direct while the chain is down.
func (p *Proxy) bypassChain(why *failure) *failure {
	required := p.cfg.Chain.Required
	if !p.chainDown.Swap(true) {
		outcome := "traffic goes direct until it is back"
		if required {
			outcome = "traffic is refused until it is back"
		}
		p.cfg.Logger.Warn(outcome, "error", why.cause)
	}
	if required {
		return why
	}
	p.bypassed.Add(1)
	return nil
}
