package mitm

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/outlatch/outlatch/egress"
)

// A destination is where a client asked to connect.
type destination struct {
	host       egress.Host // from a CONNECT, SOCKS request or URL, or the address of a redirected connection
	port       uint16
	names      []egress.Host // that led the client to host, if it is an address
	fromURL    bool
	tls        bool
	serverName egress.Host // from the ClientHello
}

// A route is a policy's answer about some traffic, and where that traffic goes.
type route struct {
	flow       egress.Flow // what is dialled or, if the decision is against it, what was refused
	decision   egress.Decision
	host       egress.Host   // for the record
	serverName egress.Host   // that the origin must prove
	claims     []egress.Host // every host that the traffic names
	foreign    bool          // it names a host that no rule allows, as it may to a target
}

// route judges traffic that is described by q and whose request, if it has one, names hosts.
//
// What is dialled and every host that the traffic names must each pass, since a
// server that is allowed may also serve hosts that are not. Only a target is
// excused from the second part, and then not from deny rules.
func (d *destination) route(policy *egress.Policy, q egress.Flow, hosts []string) (route, *failure) {
	q.Port = d.port
	decide := func(h egress.Host) egress.Decision {
		q := q
		q.Host = h
		return policy.Decide(q)
	}
	claims, malformed := d.claims(hosts)
	r := route{flow: q, claims: claims}
	r.flow.Addr = d.host.Addr()
	r.flow.Host, r.decision = d.choose(claims, decide)
	r.host, r.serverName = r.flow.Host, cmp.Or(d.serverName, r.flow.Host)
	if !r.decision.Passes() {
		return r, denial(r.flow, r.decision)
	}

	lenient := r.decision.Target || r.flow.Host.Addr().IsValid() && r.decision.Rule != nil && r.decision.Rule.Direct()
	if malformed != nil && !lenient {
		return r, refusal(http.StatusBadRequest, codeProtocol, "malformed request: %w", malformed)
	}
	for i, claim := range claims {
		if claim == r.flow.Host {
			continue
		}
		switch judged := decide(claim); {
		case judged.Rule == nil && lenient:
			r.foreign = true
		case !judged.Passes():
			r.flow.Host, r.host, r.decision = claim, claim, judged
			return r, denial(r.flow, judged)
		case judged.Passthrough && q.Method == "" && !r.decision.Passthrough:
			// Unread bytes go only to the host whose rule lets them be unread.
			r.flow.Host, r.host, r.decision = claim, claim, judged
		default:
			r.merge(claim, judged, i == 0 && d.host.Addr().IsValid())
		}
	}
	// With no name to judge it by, TLS to a shared server is not passed on blind.
	if len(claims) == 0 && r.flow.Host.Name() != "" && r.decision.Passthrough && !r.decision.Rule.Direct() {
		r.decision.Passthrough = false
	}
	return r, nil
}

// merge adds the decision about a claim that passes. If the client connected to
// an address, its first claim is the better name for the record.
func (r *route) merge(claim egress.Host, judged egress.Decision, names bool) {
	d := &r.decision
	if names && claim.Name() != "" {
		r.host = claim
	}
	if judged.Verdict == egress.Audited || names && judged.Rule != nil && d.Rule != nil {
		d.Verdict, d.Rule, d.Reason = judged.Verdict, judged.Rule, judged.Reason
	}
	d.Passthrough = d.Passthrough && judged.Passthrough
	for _, rule := range judged.Shaping {
		if !slices.Contains(d.Shaping, rule) {
			d.Shaping = append(d.Shaping, rule)
		}
	}
}

func (d *destination) claims(hosts []string) (claims []egress.Host, malformed error) {
	if d.serverName.IsValid() {
		claims = append(claims, d.serverName)
	}
	for _, value := range hosts {
		if value == "" {
			continue
		}
		name, port := splitPort(value)
		host, err := egress.ParseHost(name)
		if err == nil && port != "" {
			_, err = parsePort(port)
		}
		if err != nil {
			malformed = err
		}
		if host.IsValid() && !slices.Contains(claims, host) {
			claims = append(claims, host)
		}
	}
	return claims, malformed
}

// choose picks the host to dial. A client that connected to an address is kept
// at that address if any rule lets it be there. Only otherwise does the name
// that it claims decide, and then that name is resolved afresh.
func (d *destination) choose(claims []egress.Host, decide func(egress.Host) egress.Decision) (egress.Host, egress.Decision) {
	if d.host.Name() != "" || d.fromURL {
		return d.host, decide(d.host)
	}
	var claimed egress.Host
	if len(claims) > 0 && claims[0].Name() != "" {
		claimed = claims[0]
	}
	if slices.Contains(d.names, claimed) {
		if judged := decide(claimed); judged.Passes() {
			return claimed, judged
		}
	}
	best, decision := d.host, decide(d.host)
	for _, name := range d.names {
		if judged := decide(name); standing(judged) > standing(decision) {
			best, decision = name, judged
		}
	}
	switch {
	case decision.Passes():
		return best, decision
	case claimed.IsValid():
		return claimed, decide(claimed)
	case len(d.names) > 0 && len(claims) == 0:
		return d.names[0], decide(d.names[0])
	}
	return best, decision
}

func standing(d egress.Decision) int {
	switch {
	case !d.Passes():
		return 0
	case d.Verdict == egress.Audited:
		return 1
	case !d.Target:
		return 2
	}
	return 3
}

// splitPort splits an authority whose port may be missing, leaving any brackets on the host.
func splitPort(authority string) (host, port string) {
	i := strings.LastIndexByte(authority, ':')
	if i < 0 || strings.HasSuffix(authority, "]") {
		return authority, ""
	}
	return authority[:i], authority[i+1:]
}

// matchHost reports whether any of the patterns, each a host or "*.name", covers h.
func matchHost(patterns []string, h egress.Host) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		domain, wild := strings.CutPrefix(pattern, "*.")
		want, err := egress.ParseHost(domain)
		if wild {
			return err == nil && strings.HasSuffix(h.Name(), "."+want.Name())
		}
		return err == nil && want == h
	})
}
