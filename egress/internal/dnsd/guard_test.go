package dnsd

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/outlatch/outlatch/egress"
)

func TestDeniedNamesNeverGoUpstream(t *testing.T) {
	r := newRig(t, zone("ok.test. 60 A 198.18.0.1"), "ok.test", "*.ok.test", "!no.ok.test").start(t)
	names := []string{
		"marker.no.test", "notok.test", "ok.test.no.test", "no.ok.test", "NO.Ok.test", ".",
		`no.test\000.ok.test`, `no\.test.ok.test`, `no.test%23.ok.test`, `b\195\188cher.ok.test`, "198.18.0.1",
	}
	types := []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT, dns.TypeHTTPS, dns.TypeANY, dns.TypePTR}
	for _, name := range names {
		for _, qtype := range types {
			r.expect(t, name, qtype, "NXDOMAIN")
		}
	}
	if asked := r.upstream.asked(); len(asked) > 0 {
		t.Errorf("the upstream saw %q", asked)
	}
	denied := 0
	for _, e := range r.events.all() {
		if e.Verdict == egress.Denied && e.Reason != "" && e.Sandbox == "box" && e.Kind == egress.KindDNS {
			denied++
		}
	}
	// The two spellings of no.ok.test may fold.
	if least := 2 * len(types) * (len(names) - 1); denied < least {
		t.Errorf("%d denials are on record, want at least %d", denied, least)
	}
	r.expect(t, "ok.test", dns.TypeA, "NOERROR 198.18.0.1")
}

func TestOnlyTheCanonicalQuestionGoesUpstream(t *testing.T) {
	r := newRig(t, zone("ok.test. 60 A 198.18.0.1"), "ok.test").start(t)
	query := new(dns.Msg).SetQuestion("oK.TesT.", dns.TypeA).SetEdns0(4001, true)
	query.CheckingDisabled, query.AuthenticatedData, query.Zero = true, true, true
	query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: 65001, Data: []byte("marker")}}
	query.Ns = mustRecords(`marker.no.test. 1 TXT "marker"`)
	reply := r.send(t, "udp", query)
	if reply.Question[0].Name != "oK.TesT." || len(reply.Answer) != 1 || reply.Answer[0].Header().Name != "oK.TesT." {
		t.Errorf("the reply does not keep the client's spelling:\n%v", reply)
	}
	sent := r.upstream.queries.all()[0]
	want := new(dns.Msg).SetQuestion("ok.test.", dns.TypeA).SetEdns0(udpSize, false)
	want.Id = sent.Id
	if sent.String() != want.String() {
		t.Errorf("the upstream saw\n%v\nwant\n%v", sent, want)
	}
}

func TestOddMessagesAreTurnedDownLocally(t *testing.T) {
	r := newRig(t, always(), "ok.test").start(t)
	for name, c := range map[string]struct {
		change func(*dns.Msg)
		rcode  int
	}{
		"two questions": {func(m *dns.Msg) { m.Question = append(m.Question, dns.Question{Name: "no.test.", Qtype: 1, Qclass: 1}) }, dns.RcodeFormatError},
		"no question":   {func(m *dns.Msg) { m.Question = nil }, dns.RcodeFormatError},
		"update":        {func(m *dns.Msg) { m.Opcode = dns.OpcodeUpdate }, dns.RcodeNotImplemented},
		"chaos class":   {func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS }, dns.RcodeRefused},
		"zone transfer": {func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeAXFR }, dns.RcodeRefused},
		"EDNS 1":        {func(m *dns.Msg) { m.SetEdns0(1232, false).IsEdns0().SetVersion(1) }, dns.RcodeBadVers},
	} {
		query := new(dns.Msg).SetQuestion("ok.test.", dns.TypeA)
		c.change(query)
		if got := r.send(t, "udp", query).Rcode; got != c.rcode {
			t.Errorf("%s: rcode %d, want %d", name, got, c.rcode)
		}
	}
	if asked := r.upstream.asked(); len(asked) > 0 {
		t.Errorf("the upstream saw %q", asked)
	}
}

func TestStrangersAreRefused(t *testing.T) {
	r := newRig(t, always()).use(nil).start(t)
	r.expect(t, "ok.test", dns.TypeA, "REFUSED")
	if events := r.events.all(); len(events) != 2 || events[0].Reason != "127.0.0.1 is not a client of this gateway" {
		t.Errorf("events: %+v", events)
	}
}

func TestACachedAnswerIsStillJudged(t *testing.T) {
	r := newRig(t, zone("ok.test. 60 A 198.18.0.1"), "other.test").start(t)
	if _, _, err := r.Resolver.Lookup(t.Context(), "ok.test"); err != nil {
		t.Fatal(err)
	}
	r.expect(t, "ok.test", dns.TypeA, "NXDOMAIN")
}

func TestOnlyAddressesOnTheChainAreLearnedOrShown(t *testing.T) {
	r := newRig(t, always(
		"no.test. 60 A 198.18.0.66",
		"edge.cdn.test. 30 A 198.18.0.1",
		"EDGE.cdn.test. 30 A 198.18.0.1",
		"mid.cdn.test. 600 CNAME edge.cdn.test.",
		"ok.test. 600 CNAME Mid.cdn.test.",
		"mid.cdn.test. 60 A 198.18.0.67",
	), "ok.test")
	var learned ledger[string]
	r.Learn = func(_ context.Context, client string, host egress.Host, addrs []netip.Addr, ttl time.Duration) error {
		learned.add(fmt.Sprint(client, " ", host, addrs, ttl <= 30*time.Second))
		return nil
	}
	r.start(t).expect(t, "ok.test", dns.TypeA, "NOERROR Mid.cdn.test edge.cdn.test 198.18.0.1")
	// The second answer came from the cache, and renews the grant all the same.
	want := "box ok.test [198.18.0.1] true"
	if got := learned.all(); !slices.Equal(got, []string{want, want}) {
		t.Errorf("learned %q, want %q twice", got, want)
	}
}

func TestNoAddressLeavesUnlessItWasLearned(t *testing.T) {
	r := newRig(t, zone("ok.test. 60 A 198.18.0.1"), "ok.test")
	r.Learn = func(context.Context, string, egress.Host, []netip.Addr, time.Duration) error {
		return errors.New("the kernel said no")
	}
	r.start(t).expect(t, "ok.test", dns.TypeA, "SERVFAIL")
}

func TestReverseLookupsFollowAddressRules(t *testing.T) {
	v6, _ := dns.ReverseAddr("2001:db8::7")
	r := newRig(t, zone("7.0.18.198.in-addr.arpa. 60 PTR db.test.", v6+" 60 PTR db.test."),
		"tcp://198.18.0.0/24:22", "[2001:db8::7]").start(t)
	r.expect(t, "7.1.18.198.in-addr.arpa", dns.TypePTR, "NXDOMAIN")
	r.expect(t, "7.0.18.198.no.test", dns.TypePTR, "NXDOMAIN")
	r.expect(t, "7.0.18.198.in-addr.arpa", dns.TypeTXT, "NXDOMAIN")
	if asked := r.upstream.asked(); len(asked) > 0 {
		t.Errorf("the upstream saw %q", asked)
	}
	r.expect(t, "7.0.18.198.in-addr.arpa", dns.TypePTR, "NOERROR db.test.")
	r.expect(t, v6, dns.TypePTR, "NOERROR db.test.")
}

func TestReverseLookupsFollowTheNamesThatLedThere(t *testing.T) {
	r := newRig(t, always("1.0.18.198.in-addr.arpa. 60 PTR ok.test."), "ok.test", "!198.18.0.3")
	r.Names = func(_ string, addr netip.Addr) []egress.Host {
		host, _ := egress.ParseHost(map[byte]string{1: "ok.test", 2: "removed.test", 3: "ok.test"}[addr.As4()[3]])
		return []egress.Host{host}
	}
	r.start(t).expect(t, "1.0.18.198.in-addr.arpa", dns.TypePTR, "NOERROR ok.test.")
	r.expect(t, "2.0.18.198.in-addr.arpa", dns.TypePTR, "NXDOMAIN")
	r.expect(t, "3.0.18.198.in-addr.arpa", dns.TypePTR, "NXDOMAIN")
}

func FuzzRespond(f *testing.F) {
	for _, name := range []string{"ok.test.", "x.no.test.", "7.0.18.198.in-addr.arpa."} {
		packet, _ := new(dns.Msg).SetQuestion(name, dns.TypePTR).SetEdns0(1232, true).Pack()
		f.Add(packet)
		f.Add(packet[:len(packet)-14])
	}
	policy := policyOf(f, egress.Settings{}, "ok.test")
	f.Fuzz(func(t *testing.T, packet []byte) {
		resolver := resolverFor(t, &fakeUpstream{addr: netip.MustParseAddrPort("127.0.0.1:1")})
		resolver.exchange = func(_ context.Context, q question) (*answer, error) {
			if q.name != "ok.test" {
				t.Errorf("%q went upstream", q.name)
			}
			return noData, nil
		}
		recorded := 0
		s := &serving{
			Server:  &Server{Resolver: resolver, Client: func(netip.Addr) (string, *egress.Policy) { return "box", policy }},
			journal: newJournal(func(egress.Event) { recorded++ }),
		}
		reply, _ := s.respond(t.Context(), request{protocol: egress.UDP, packet: packet}, nil)
		if recorded != 1 {
			t.Errorf("recorded %d times", recorded)
		}
		if reply != nil && (len(reply) > udpSize || new(dns.Msg).Unpack(reply) != nil) {
			t.Errorf("bad reply %x", reply)
		}
	})
}
