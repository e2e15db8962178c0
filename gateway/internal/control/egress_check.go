package control

import (
	"context"
	"errors"
	"time"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/egress/enforce"
	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/mitm"
)

const checkLookupTime = 5 * time.Second

// Check says what would become of a client's traffic to a destination. It
// sends nothing there, and looks the name up only if the rules allow it.
func (e *Egress) Check(ctx context.Context, destination, client string) (api.Check, error) {
	c, err := e.Client(client)
	if err != nil {
		return api.Check{}, err
	}
	flow, err := egress.ParseFlow(destination)
	if err != nil {
		return api.Check{}, api.Invalidf("%v", err)
	}
	decision := c.Policy.Decide(flow)
	if decision.Passes() && !c.Policy.WebPorts(flow.Host).Contains(flow.Port) {
		flow.Layer = egress.Packets // a direct rule or audit mode let it by, and the proxy does not see it
	}
	check := api.Check{Destination: destination, Path: "refused"}
	if decision.Passes() {
		decision = e.resolve(ctx, c.Policy, flow, decision, &check)
	}
	check.Verdict, check.Rule, check.Reason = string(decision.Verdict), decision.RuleText(), decision.Reason
	if decision.Passes() {
		e.route(c, flow, decision, &check)
	}
	if decision.Rule == nil && !decision.Guarded {
		check.NearMisses, check.Allow = c.Policy.NearMisses(flow), ruleToAllow(c.Policy, flow)
	}
	return check, nil
}

// ruleToAllow returns a rule for the flow's host or, if that would undo a limit
// on the host's methods or paths, for this request alone.
func ruleToAllow(p *egress.Policy, flow egress.Flow) string {
	connection := flow
	connection.Method = ""
	if flow.Layer == egress.Web && p.Decide(connection).Verdict == egress.Allowed {
		if r, err := egress.ParseRule(egress.Allow, flow.Method+" "+flow.Scheme+"://"+flow.Host.JoinPort(flow.Port)+flow.Path); err == nil {
			return r.String()
		}
	}
	return flow.Rule()
}

// resolve gives the flow's addresses their say.
func (e *Egress) resolve(ctx context.Context, p *egress.Policy, flow egress.Flow, decision egress.Decision, check *api.Check) egress.Decision {
	ctx, cancel := context.WithTimeout(ctx, checkLookupTime)
	defer cancel()
	addrs, err := e.dialer.Resolve(ctx, p, flow)
	for _, addr := range addrs {
		check.Addresses = append(check.Addresses, addr.String())
	}
	if failure, ok := errors.AsType[*egress.DialError](err); ok {
		if decision = failure.Decision; decision.Passes() {
			decision.Reason += ", but the name does not resolve now: " + failure.Error()
		}
	}
	return decision
}

// route fills in how traffic that the policy lets through would travel.
func (e *Egress) route(c *mitm.Client, flow egress.Flow, decision egress.Decision, check *api.Check) {
	if flow.Protocol == egress.TCP && c.Policy.WebPorts(flow.Host).Contains(flow.Port) {
		flow.Layer, check.Path = egress.Web, "proxied"
		if c.Policy.Decide(flow).Passthrough && flow.Scheme != "http" {
			check.Path = "relayed"
		}
		return
	}
	check.Path = "direct"
	r := e.running.Load()
	if r == nil {
		return
	}
	if r.Topology == enforce.Explicit || r.Topology == enforce.Rootless {
		check.Path = "relayed"
	}
	if decision.Rule == nil {
		return
	}
	switch state, detail := e.describer(e.current.Load()).state(c.Name, decision.Rule); state {
	case "relayed":
		check.Path = state
	case "unavailable":
		check.Verdict, check.Path, check.Reason = string(egress.Denied), "refused", "its rule is unavailable: "+detail
	}
}
