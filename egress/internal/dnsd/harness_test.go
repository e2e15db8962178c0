package dnsd

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/goleak"

	"github.com/outlatch/outlatch/egress"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A ledger collects values from any goroutine.
type ledger[T any] struct {
	mu     sync.Mutex
	values []T
}

func (l *ledger[T]) add(v T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.values = append(l.values, v)
}

func (l *ledger[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.values)
}

// listenBoth opens one port for UDP and TCP.
func listenBoth(t testing.TB) (net.PacketConn, net.Listener, netip.AddrPort) {
	t.Helper()
	for range 100 {
		streams, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		if packets, err := net.ListenPacket("udp4", streams.Addr().String()); err == nil {
			return packets, streams, netip.MustParseAddrPort(streams.Addr().String())
		}
		streams.Close()
	}
	t.Fatal("no port is free for both UDP and TCP")
	return nil, nil, netip.AddrPort{}
}

// A fakeUpstream is a resolver on loopback that keeps its queries.
type fakeUpstream struct {
	addr    netip.AddrPort
	queries ledger[*dns.Msg]
}

// startUpstream replies with what handle returns, or not at all for nil.
func startUpstream(t testing.TB, handle func(*dns.Msg) *dns.Msg) *fakeUpstream {
	packets, streams, addr := listenBoth(t)
	u := &fakeUpstream{addr: addr}
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		// A slow machine makes the resolver send a query twice.
		if !slices.ContainsFunc(u.queries.all(), func(m *dns.Msg) bool { return m.String() == query.String() }) {
			u.queries.add(query)
		}
		if reply := handle(query); reply != nil {
			if w.LocalAddr().Network() == "udp" {
				reply.Truncate(udpSize)
			}
			_ = w.WriteMsg(reply)
		}
	})
	for _, server := range []*dns.Server{{PacketConn: packets}, {Listener: streams}} {
		started := make(chan struct{})
		server.Handler, server.NotifyStartedFunc = handler, func() { close(started) }
		go func() { _ = server.ActivateAndServe() }()
		<-started
		t.Cleanup(func() { _ = server.Shutdown() })
	}
	return u
}

// asked returns the questions so far, as "name TYPE".
func (u *fakeUpstream) asked() []string {
	var asked []string
	for _, m := range u.queries.all() {
		asked = append(asked, m.Question[0].Name+" "+dns.Type(m.Question[0].Qtype).String())
	}
	return asked
}

func mustRecords(lines ...string) []dns.RR {
	var records []dns.RR
	for _, line := range lines {
		rr, err := dns.NewRR(line)
		if err != nil {
			panic(err)
		}
		records = append(records, rr)
	}
	return records
}

// always answers every query with these records.
func always(lines ...string) func(*dns.Msg) *dns.Msg {
	return func(query *dns.Msg) *dns.Msg {
		reply := new(dns.Msg).SetReply(query)
		reply.RecursionAvailable, reply.Answer = true, mustRecords(lines...)
		return reply
	}
}

// zone answers with those of these records that match.
func zone(lines ...string) func(*dns.Msg) *dns.Msg {
	return func(query *dns.Msg) *dns.Msg {
		reply, q := always(lines...)(query), query.Question[0]
		if !slices.ContainsFunc(reply.Answer, func(rr dns.RR) bool { return rr.Header().Name == q.Name }) {
			reply.Rcode = dns.RcodeNameError
		}
		reply.Answer = recordsAt(reply.Answer, q.Name, q.Qtype)
		return reply
	}
}

func failing(rcode int) func(*dns.Msg) *dns.Msg {
	return func(query *dns.Msg) *dns.Msg { return new(dns.Msg).SetRcode(query, rcode) }
}

func resolverFor(t testing.TB, upstreams ...*fakeUpstream) *Resolver {
	t.Helper()
	var servers []netip.AddrPort
	for _, u := range upstreams {
		servers = append(servers, u.addr)
	}
	r, err := NewResolver(servers)
	if err != nil {
		t.Fatal(err)
	}
	r.hosts = func() map[string][]netip.Addr { return nil }
	return r
}

// policyOf reads a rule that starts with "!" as a deny rule.
func policyOf(t testing.TB, settings egress.Settings, texts ...string) *egress.Policy {
	t.Helper()
	var rules []*egress.Rule
	for _, text := range texts {
		action := egress.Allow
		if denied, ok := strings.CutPrefix(text, "!"); ok {
			action, text = egress.Deny, denied
		}
		rule, err := egress.ParseRule(action, text)
		if err != nil {
			t.Fatal(err)
		}
		rules = append(rules, rule)
	}
	return egress.NewPolicy(rules, settings)
}

// A rig is a Server in front of a fakeUpstream.
type rig struct {
	Server
	upstream *fakeUpstream
	addr     string
	events   ledger[egress.Event]
	stop     func()
}

func newRig(t testing.TB, handle func(*dns.Msg) *dns.Msg, rules ...string) *rig {
	r := &rig{upstream: startUpstream(t, handle)}
	r.Resolver, r.Record = resolverFor(t, r.upstream), r.events.add
	r.use(policyOf(t, egress.Settings{}, rules...))
	return r
}

func (r *rig) use(policy *egress.Policy) *rig {
	r.Client = func(netip.Addr) (string, *egress.Policy) { return "box", policy }
	return r
}

func (r *rig) start(t testing.TB) *rig {
	packets, streams, addr := listenBoth(t)
	r.addr = addr.String()
	r.serve(t, packets, streams)
	return r
}

func (r *rig) serve(t testing.TB, packets net.PacketConn, streams net.Listener) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- r.Serve(ctx, packets, streams) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("Serve: %v", err)
		}
	})
	t.Cleanup(r.stop)
}

func (r *rig) send(t testing.TB, network string, query *dns.Msg) *dns.Msg {
	t.Helper()
	reply, _, err := (&dns.Client{Net: network, Timeout: time.Minute}).Exchange(query, r.addr)
	if err != nil {
		t.Fatalf("%v over %s: %v", query.Question, network, err)
	}
	return reply
}

// expect asks over UDP and TCP, and compares each reply's code and values.
func (r *rig) expect(t testing.TB, name string, qtype uint16, want string) {
	t.Helper()
	for _, network := range []string{"udp", "tcp"} {
		if got := summary(r.send(t, network, new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype))); got != want {
			t.Errorf("%s %s over %s: got %q, want %q", name, dns.Type(qtype), network, got, want)
		}
	}
}

func summary(reply *dns.Msg) string {
	parts := []string{dns.RcodeToString[reply.Rcode]}
	for _, rr := range reply.Answer {
		parts = append(parts, valueOf(rr))
	}
	return strings.Join(parts, " ")
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
