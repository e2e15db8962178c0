package enforce

import (
	"slices"
	"testing"

	"github.com/outlatch/outlatch/egress"
)

func TestRoutedPassesInterceptsAndRefuses(t *testing.T) {
	if !isolated(t) {
		return
	}
	r := newRig(t)
	e, _ := r.start(routed, "db.test", "tcp://db.test:5432", "udp://db.test:123", "tcp://["+db6+"]:5432", "udp://["+db6+"]:123", "tcp://gone.test:22", "deny no.test")
	if got, want := states(e), "proxied direct direct direct direct unresolved deny"; got != want {
		t.Errorf("states are %q, want %q", got, want)
	}
	for _, host := range []string{db4, db6} {
		r.work.expect("echo", "tcp", host, 5432)
		r.work.expect("echo", "udp", host, 123)
		r.work.expect("proxy", "tcp", host, 443)
		r.work.expect("refused", "tcp", host, 22)
		r.work.expect("refused", "udp", host, 443)
	}
	for _, host := range []string{canary4, canary6} {
		r.work.expect("proxy", "tcp", host, 80)
		// More than ICMP's rate limit would answer.
		for range 20 {
			r.work.expect("refused", "tcp", host, 22)
		}
	}
	for _, network := range []string{"udp", "tcp"} {
		for _, server := range []string{"10.9.0.1", canary4, canary6} {
			if allowed, denied := r.work.lookup(network, server, "db.test"), r.work.lookup(network, server, "no.test"); allowed != db4 || denied != "" {
				t.Errorf("%s DNS at %s answered %q and %q", network, server, allowed, denied)
			}
		}
	}

	passed := r.await("the direct flow's volume", func(e egress.Event) bool {
		return e.Address == addr(db4) && e.Protocol == egress.TCP && e.Verdict == egress.Allowed && e.Packets >= 6
	})
	if passed.Kind != egress.KindRaw || passed.Host != "db.test" || passed.Rule != "tcp://db.test:5432" || passed.Port != 5432 ||
		passed.Sandbox != "box" || !slices.Equal(passed.OpenPorts, []uint16{5432}) {
		t.Errorf("the direct flow is recorded as %+v", passed)
	}
	r.await("the refusals", func(e egress.Event) bool {
		return e.Address == addr(canary6) && e.Verdict == egress.Denied && e.Port == 22 && e.Packets >= 20
	})
	if hits := e.Status().Rules[1].Hits; hits != 1 {
		t.Errorf("the direct rule has %d hits, want 1", hits)
	}
}
