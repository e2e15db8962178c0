package egress

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func TestGrantsAndRangesTabulateDecide(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	addrs := []string{"192.0.2.0", "192.0.2.7", "192.0.2.8", "192.0.3.0", "10.0.0.5", "127.0.0.1", "2001:db8::7", "64:ff9b::192.0.2.7", "255.255.255.255"}
	for range 300 {
		var texts []string
		for range random.IntN(8) {
			host := pick(random, "a.test", "*.test", "192.0.2.0/24", "192.0.2.7", "10.0.0.0/8", "0.0.0.0/0", "127.0.0.1", "[::/0]", "[64:ff9b::192.0.2.7]")
			ports := pick(random, "22", "20-25", "22,443", "*")
			texts = append(texts, pick(random, "", "", "deny ", "target ")+fmt.Sprintf(pick(random, "tcp://%s:%s", "udp://%s:%s", "icmp://%.99s%.0s", "%s:%s", "%s%.0s"), host, ports))
		}
		p := policy(t, Settings{Audit: random.IntN(4) == 0, Reserved: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:23")}}, strings.Join(texts, "; "))
		for range 30 {
			addr := netip.MustParseAddr(pick(random, addrs...))
			f := Flow{Layer: Packets, Protocol: pick(random, protocols...), Host: pick(random, HostOf(addr), Host{name: "a.test"}), Addr: addr, Port: pick[uint16](random, 0, 19, 20, 22, 23, 26, 443, 65535)}
			grants := p.Grants(f.Host, addr)
			for first, last := range p.Ranges() {
				if f.Host.name == "" && first.Compare(addr) <= 0 && addr.Compare(last) <= 0 {
					grants = p.Grants(HostOf(first), first)
				}
			}
			granted := 0
			for _, g := range grants {
				if g.Protocol == f.Protocol && g.Ports.Contains(f.Port) {
					granted++
				}
			}
			if d := p.Decide(f); granted > 1 || d.Passes() != (granted == 1) {
				t.Fatalf("under %q, %+v is %s but has %d grants", texts, f, d.Verdict, granted)
			}
		}
	}
}

func TestPortSetsAgreeWithABitmap(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	edges := []uint16{0, 1, 2, 3, 4, 5, 65533, 65534, 65535}
	draw := func() (raw Ports) {
		for range random.IntN(4) {
			a, b := pick(random, edges...), pick(random, edges...)
			raw = append(raw, PortRange{min(a, b), max(a, b)})
		}
		return raw
	}
	holds := func(raw Ports, port uint16) bool {
		return slices.ContainsFunc(raw, func(r PortRange) bool { return r.First <= port && port <= r.Last })
	}
	for range 2000 {
		a, b := draw(), draw()
		union, difference := a.Union(b), a.Union(nil).Without(b.Union(nil))
		for _, port := range edges {
			if union.Contains(port) != (holds(a, port) || holds(b, port)) || difference.Contains(port) != (holds(a, port) && !holds(b, port)) {
				t.Fatalf("%v and %v at %d: union %v, difference %v", a, b, port, union, difference)
			}
		}
	}
}
