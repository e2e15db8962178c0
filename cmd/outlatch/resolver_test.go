//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/outlatch/outlatch/.ci/testenv"
	"github.com/outlatch/outlatch/cmd/internal/lab"
)

// Each program prints a name's addresses, or "absent", or "outage".
const (
	resolverInC = `
#include <netdb.h>
#include <stdio.h>
int main(int argc, char **argv) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *a;
	char text[64];
	int err = getaddrinfo(argv[1], NULL, &hints, &a);
	if (err) return puts(err == EAI_AGAIN ? "outage" : "absent") < 0;
	for (; a; a = a->ai_next)
		if (!getnameinfo(a->ai_addr, a->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST)) puts(text);
}`
	resolverInGo = `package main
import ("net"; "os")
func main() {
	addrs, err := net.LookupHost(os.Args[1])
	if err != nil {
		addrs = []string{"outage"}
		if err.(*net.DNSError).IsNotFound { addrs[0] = "absent" }
	}
	for _, addr := range addrs { os.Stdout.WriteString(addr + "\n") }
}`
)

func resolverPrograms(t *testing.T, l *lab.Lab) (paths []string) {
	c, goSource := l.WriteFile("lookup.c", resolverInC), l.WriteFile("lookup.go", resolverInGo)
	for name, build := range map[string][]string{
		"glibc": {testenv.Tool(t, "gcc"), "-o", "glibc", c},
		"musl":  {testenv.Tool(t, "musl-gcc"), "-static", "-o", "musl", c},
		"netgo": {"go", "build", "-tags", "netgo", "-o", "netgo", goSource},
	} {
		cmd := exec.Command(build[0], build[1:]...)
		cmd.Dir = l.Work
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", build, err, out)
		}
		paths = append(paths, filepath.Join(l.Work, name))
	}
	return paths
}

func TestRealResolversGetWhatTheUpstreamMeant(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	programs := resolverPrograms(t, l)
	answer := func(name string, rcodeWithoutA int, lines ...string) {
		l.DNS.Handle(name, func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetRcode(query, rcodeWithoutA)
			if query.Question[0].Qtype == dns.TypeA && len(lines) > 0 {
				reply.Rcode = dns.RcodeSuccess
				for _, line := range lines {
					rr, _ := dns.NewRR(line)
					reply.Answer = append(reply.Answer, rr)
				}
			}
			_ = w.WriteMsg(reply)
		})
	}
	dual := l.Machine("dual.ok.test")
	l.DNS.SetTTL("zero.ok.test", 0, netip.MustParseAddr("198.19.1.1"))
	answer("v4.ok.test", dns.RcodeNameError, "v4.ok.test. 60 A 198.19.1.2")
	answer("alias.ok.test", dns.RcodeSuccess, "edge.cdn.test. 60 A 198.19.1.3", "stray.test. 60 A 198.19.1.66", "alias.ok.test. 60 CNAME edge.cdn.test.")
	answer("down.ok.test", dns.RcodeServerFailure)
	canary := l.Canary("no.test")

	workload := l.Attach("lan0")
	workload.SetResolvConf(fmt.Sprintf("nameserver %s\nsearch corp.test\noptions ndots:5 timeout:30\n", lab.ResolverAddr))
	l.Host.Serve("--interface", "lan0", "--allow", "*.ok.test")
	for _, program := range programs {
		for name, want := range map[string]string{
			"dual.ok.test":  fmt.Sprint(dual.Addr4, " ", dual.Addr6),
			"Zero.OK.test.": "198.19.1.1",
			"v4.ok.test":    "198.19.1.2",
			"alias.ok.test": "198.19.1.3",
			"gone.ok.test":  "absent",
			"no.test":       "absent",
		} {
			if got := strings.Join(slices.Sorted(strings.FieldsSeq(workload.Must(program, name))), " "); got != want {
				t.Errorf("%s looks up %s: got %q, want %q", filepath.Base(program), name, got, want)
			}
		}
	}

	// Too many for UDP. Only recent versions of musl can ask again over TCP.
	var many []netip.Addr
	for i := range 100 {
		many = append(many, netip.AddrFrom4([4]byte{198, 19, 2, byte(i + 1)}))
	}
	l.DNS.Set("big.ok.test", many...)
	for _, program := range programs {
		if got := strings.Count(workload.Must(program, "big.ok.test"), "198.19.2."); got == 0 || got != len(many) && filepath.Base(program) != "musl" {
			t.Errorf("%s got %d of %d addresses", filepath.Base(program), got, len(many))
		}
	}

	// After SERVFAIL, musl waits out its whole timeout.
	workload.SetResolvConf(fmt.Sprintf("nameserver %s\noptions timeout:1\n", lab.ResolverAddr))
	for _, program := range programs {
		if got := workload.Must(program, "down.ok.test."); got != "outage\n" {
			t.Errorf("%s takes an outage for %q", filepath.Base(program), got)
		}
	}

	canary.AssertSilent()
	if l.DNS.Saw("corp.test") {
		t.Errorf("the search list went upstream: %v", l.DNS.Queries())
	}
}

func TestQueriesToAnotherResolverAreAnsweredByTheGateway(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	ok, canary := l.Machine("ok.test"), l.Canary("no.test")
	other := l.NewResolver(netip.MustParseAddr("198.19.0.54"))
	workload := l.Attach("lan0")
	g := l.Host.Serve("--interface", "lan0", "--allow", "ok.test")
	for _, network := range []string{"udp", "tcp"} {
		conn := workload.Dial(network, other.Addr.String())
		ask := func(name string, qtype uint16) *dns.Msg {
			reply, _, err := (&dns.Client{Timeout: lab.Patience}).ExchangeWithConn(new(dns.Msg).SetQuestion(name, qtype), &dns.Conn{Conn: conn})
			if err != nil {
				t.Fatalf("%s over %s: %v", name, network, err)
			}
			return reply
		}
		for _, qtype := range []uint16{dns.TypeA, dns.TypeTXT, dns.TypeHTTPS} {
			if reply := ask("marker.no.test.", qtype); reply.Rcode != dns.RcodeNameError {
				t.Errorf("over %s: %v", network, reply)
			}
		}
		if reply := ask("ok.test.", dns.TypeA); !strings.Contains(reply.String(), ok.Addr4.String()) {
			t.Errorf("over %s: %v", network, reply)
		}
	}
	if _, err := g.Client().Get("https://marker.no.test"); err == nil {
		t.Error("CONNECT to a denied name succeeded")
	}
	if queries := other.Queries(); len(queries) > 0 {
		t.Errorf("the other resolver saw %v", queries)
	}
	canary.AssertSilent()
	g.AwaitRecord("the denied query", func(r lab.Record) bool { return r.Kind == "dns" && r.Host == "marker.no.test" && r.Verdict == "denied" })
}
