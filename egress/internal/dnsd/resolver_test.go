package dnsd

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

// scripted returns a Resolver that calls handle in place of the network, and the count of calls.
func scripted(t *testing.T, handle func(*dns.Msg) *dns.Msg) (*Resolver, *atomic.Int32) {
	r := resolverFor(t, &fakeUpstream{addr: netip.MustParseAddrPort("127.0.0.1:1")})
	calls := new(atomic.Int32)
	r.exchange = func(ctx context.Context, q question) (*answer, error) {
		calls.Add(1)
		if reply := handle(new(dns.Msg).SetQuestion(dns.Fqdn(q.name), q.qtype)); reply != nil {
			return distil(q, reply), nil
		}
		<-ctx.Done()
		return nil, errSilent
	}
	return r, calls
}

func expectLookup(t *testing.T, r *Resolver, name, want string) {
	t.Helper()
	addrs, err := r.LookupHost(t.Context(), name)
	if got := fmt.Sprint(addrs); err != nil || got != want {
		t.Errorf("LookupHost(%q) = %s, %v; want %s", name, got, err, want)
	}
}

func TestLookupTellsAbsenceFromOutage(t *testing.T) {
	r := resolverFor(t, startUpstream(t, zone("dual.test. 60 AAAA 2001:db8::1", "dual.test. 60 A 198.18.0.1", `text.test. 60 TXT "x"`)))
	expectLookup(t, r, "Dual.test.", "[198.18.0.1 2001:db8::1]")
	for _, name := range []string{"gone.test", "text.test", "a..test"} {
		if _, err := r.LookupHost(t.Context(), name); !errors.Is(err, ErrNoSuchHost) {
			t.Errorf("%s: %v, want ErrNoSuchHost", name, err)
		}
	}
	for name, handle := range map[string]func(*dns.Msg) *dns.Msg{
		"SERVFAIL": failing(dns.RcodeServerFailure),
		"a referral": func(query *dns.Msg) *dns.Msg {
			reply := new(dns.Msg).SetReply(query)
			reply.Ns = mustRecords("test. 60 NS ns.test.")
			return reply
		},
		"a reply to another question": func(query *dns.Msg) *dns.Msg {
			reply := always("dual.test. 60 A 198.18.0.66")(query)
			reply.Question = []dns.Question{{Name: "no.test.", Qtype: dns.TypeA, Qclass: dns.ClassINET}}
			return reply
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addrs, err := resolverFor(t, startUpstream(t, handle)).LookupHost(t.Context(), "dual.test")
			if err == nil || errors.Is(err, ErrNoSuchHost) {
				t.Errorf("got %v, %v; want an outage", addrs, err)
			}
		})
	}
}

func TestAwkwardUpstreamsStillGiveAnAnswer(t *testing.T) {
	good := zone("ok.test. 60 A 198.18.0.1")
	var seen sync.Map
	for name, handlers := range map[string][]func(*dns.Msg) *dns.Msg{
		"first fails":     {failing(dns.RcodeServerFailure), good},
		"first is silent": {func(*dns.Msg) *dns.Msg { return nil }, good},
		"a packet is lost": {func(query *dns.Msg) *dns.Msg {
			if _, again := seen.LoadOrStore(query.Question[0], true); !again {
				return nil
			}
			return good(query)
		}},
		"no EDNS": {func(query *dns.Msg) *dns.Msg {
			if query.IsEdns0() != nil {
				return new(dns.Msg).SetRcodeFormatError(query)
			}
			return good(query)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var upstreams []*fakeUpstream
			for _, handle := range handlers {
				upstreams = append(upstreams, startUpstream(t, handle))
			}
			expectLookup(t, resolverFor(t, upstreams...), "ok.test", "[198.18.0.1]")
		})
	}
}

func TestAnswersAreCachedForTheirTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, calls := scripted(t, zone("ok.test. 60 A 198.18.0.1", "ok.test. 90 AAAA 2001:db8::1"))
		for _, step := range []struct {
			after, ttl time.Duration
			calls      int32
		}{{0, 60, 2}, {45, 15, 2}, {15, 30, 3}} {
			time.Sleep(step.after * time.Second)
			if _, ttl, err := r.Lookup(t.Context(), "ok.test"); err != nil || ttl != step.ttl*time.Second || calls.Load() != step.calls {
				t.Errorf("%+v: TTL %v after %d exchanges, %v", step, ttl, calls.Load(), err)
			}
		}
	})
}

func TestHowLongRepliesMayBeCached(t *testing.T) {
	soa := mustRecords("test. 3600 SOA ns.test. admin.test. 1 1 1 1 3600")
	for name, c := range map[string]struct {
		reply dns.Msg
		ttl   uint32
	}{
		"zero":             {dns.Msg{Answer: mustRecords("a.test. 0 A 198.18.0.1")}, 0},
		"top bit":          {dns.Msg{Answer: mustRecords("a.test. 2147483648 A 198.18.0.1")}, 0},
		"a week":           {dns.Msg{Answer: mustRecords("a.test. 604800 A 198.18.0.1")}, maxTTL},
		"short alias":      {dns.Msg{Answer: mustRecords("a.test. 7 CNAME b.test.", "b.test. 60 A 198.18.0.1")}, 7},
		"alias loop":       {dns.Msg{Answer: mustRecords("a.test. 60 CNAME b.test.", "b.test. 60 CNAME a.test.")}, maxNegativeTTL},
		"NXDOMAIN":         {dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeNameError}, Ns: soa}, maxNegativeTTL},
		"NXDOMAIN, no SOA": {dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeNameError}}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			if got := distil(question{"a.test", dns.TypeA}, &c.reply).ttl(time.Now()); got != c.ttl {
				t.Errorf("%s: %d s, want %d", name, got, c.ttl)
			}
		})
	}
}

func TestConcurrentLookupsShareAnExchange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, calls := scripted(t, func(query *dns.Msg) *dns.Msg {
			time.Sleep(time.Second)
			return zone("ok.test. 0 A 198.18.0.1")(query)
		})
		var wg sync.WaitGroup
		first, giveUp := context.WithCancel(t.Context())
		wg.Go(func() { _, _ = r.LookupHost(first, "ok.test") })
		synctest.Wait()
		for range 50 {
			wg.Go(func() { expectLookup(t, r, "ok.test", "[198.18.0.1]") })
		}
		synctest.Wait()
		giveUp()
		wg.Wait()
		if calls.Load() != 2 || len(r.flights) > 0 {
			t.Errorf("%d exchanges and %d left over, want one a family", calls.Load(), len(r.flights))
		}
	})
}

func TestIgnoredAAAAQueriesCostLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := scripted(t, func(query *dns.Msg) *dns.Msg {
			if query.Question[0].Qtype == dns.TypeAAAA {
				return nil
			}
			return always("ok.test. 60 A 198.18.0.1")(query)
		})
		start := time.Now()
		addrs, ttl, err := r.Lookup(t.Context(), "ok.test")
		if len(addrs) != 1 || ttl != 0 || err != nil || time.Since(start) != familyWait {
			t.Errorf("got %v, %v, %v after %v", addrs, ttl, err, time.Since(start))
		}
	})
}

func TestCacheIsBounded(t *testing.T) {
	var c cache
	var q question
	for i := range 3 * maxCacheBytes / entryOverhead {
		q = question{fmt.Sprintf("n%d.test", i), dns.TypeA}
		c.put(q, addressAnswer(q, []netip.Addr{netip.MustParseAddr("198.18.0.1")}, 600))
	}
	if len(c.answers) > maxCacheBytes/entryOverhead || c.get(q) == nil {
		t.Errorf("holds %d answers; the newest: %v", len(c.answers), c.get(q))
	}
}

func TestSystemFilesAreFollowed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	synctest.Test(t, func(t *testing.T) {
		servers := watchFile(path, parseResolvConf)
		for _, step := range [][2]string{
			{"# none\n", "[127.0.0.1:53]"},
			{"search corp.test\nnameserver 198.18.0.53\nnameserver nonsense\nnameserver 2001:db8::53\n", "[198.18.0.53:53 [2001:db8::53]:53]"},
		} {
			if err := os.WriteFile(path, []byte(step[0]), 0o600); err != nil {
				t.Fatal(err)
			}
			time.Sleep(recheckAfter)
			if got := fmt.Sprint(servers()); got != step[1] {
				t.Errorf("servers %s, want %s", got, step[1])
			}
		}
	})
}
