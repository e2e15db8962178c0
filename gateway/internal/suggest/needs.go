package suggest

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/publicsuffix"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/gateway/api"
)

// A need is one kind of access to one host that the policy does not give.
type need struct {
	needKey
	ports    egress.Ports
	attempts int
	last     time.Time
}

type needKey struct {
	client string
	host   egress.Host
	// prefix is "" for web traffic, or "tcp://" and the like. Where a narrowed
	// rule covers the host already, it is a method and scheme, and path is set.
	prefix, path string
	private      bool
}

var standardPorts = egress.Ports{{First: 80, Last: 80}, {First: 443, Last: 443}}

func (n *need) shape() shape {
	s := shape{client: n.client, prefix: n.prefix, suffix: n.path, private: n.private}
	if n.prefix != "icmp://" && (n.prefix != "" || len(n.ports.Without(standardPorts)) > 0) {
		s.suffix = ":" + n.ports.String() + n.path
	}
	return s
}

func needsOf(denials []api.Denial, clientOf func(sandbox string) (string, *egress.Policy)) []*need {
	needs := map[needKey]*need{}
	asked := map[string]bool{}
	for _, d := range denials {
		asked[d.Host] = true
	}
	for _, d := range denials {
		client, p := clientOf(d.Sandbox)
		n, ok := needOf(d, p)
		if !ok || d.Kind == string(egress.KindDNS) && fromSearchList(d.Host, asked, p) {
			continue
		}
		n.client = client
		if have, ok := needs[n.needKey]; ok {
			n.ports, n.attempts, n.last = n.ports.Union(have.ports), n.attempts+have.attempts, later(n.last, have.last)
		}
		needs[n.needKey] = n
	}
	return slices.Collect(maps.Values(needs))
}

// anywhere allows all but the addresses that need a rule of their own, such as cloud metadata.
var anywhere = func() *egress.Policy {
	r, _ := egress.ParseRule(egress.Allow, "*")
	r, _ = r.With(egress.Options{Private: true})
	return egress.NewPolicy([]*egress.Rule{r}, egress.Settings{})
}()

func needOf(d api.Denial, p *egress.Policy) (*need, bool) {
	host, err := egress.ParseHost(d.Host)
	if err != nil || d.Rule != "" || d.Latest.Addresses > 1 || !anywhere.Decide(egress.Flow{Host: host, Port: 443}).Passes() {
		return nil, false
	}
	n := &need{
		needKey:  needKey{host: host, private: strings.Contains(d.Latest.Reason, "private = true") && host.Name() != ""},
		ports:    egress.Ports{{First: uint16(d.Port), Last: uint16(d.Port)}},
		attempts: d.Attempts,
		last:     d.Last,
	}
	flow := egress.Flow{Host: host, Port: uint16(d.Port), Protocol: egress.Protocol(d.Protocol)}
	switch kind := egress.Kind(d.Kind); {
	case kind == egress.KindDNS:
		// A refused name says nothing of the port. After an audited one, the traffic itself is on record.
		n.ports = standardPorts
		return n, host.Name() != "" && d.Verdict == string(egress.Denied) && p.DecideName(host).Verdict != egress.Allowed && p.DecideName(host).Rule == nil
	case kind == egress.KindRaw:
		if ports, err := egress.ParsePorts(d.PortRanges); err == nil {
			n.ports, flow.Port = ports, ports[0].First
		}
		flow.Layer, n.prefix = egress.Packets, d.Protocol+"://"
	case kind == egress.KindTunnel && !d.TLS && !standardPorts.Contains(flow.Port):
		flow.Layer, n.prefix = egress.Stream, cmp.Or(d.Protocol, "tcp")+"://"
	case kind == egress.KindHTTP && d.Latest.Method != http.MethodConnect:
		flow.Scheme = map[bool]string{false: "http", true: "https"}[d.TLS]
		narrowed := p.Decide(flow).Verdict == egress.Allowed && !n.private
		if flow.Method, flow.Path = d.Latest.Method, d.Latest.Path; narrowed {
			n.prefix, n.path = flow.Method+" "+flow.Scheme+"://", flow.Path
		}
	}
	now := p.Decide(flow)
	if n.private && now.Verdict == egress.Allowed {
		return n, !now.Target && !now.Rule.Options().Private
	}
	// A path of / or with a * would make a rule much wider than the request.
	return n, now.Rule == nil && n.path != "/" && !strings.Contains(n.path, "*")
}

// fromSearchList reports whether name is another name, with a resolver's search domain after it.
func fromSearchList(name string, asked map[string]bool, p *egress.Policy) bool {
	for i := range len(name) {
		if name[i] != '.' {
			continue
		}
		head, domain := name[:i], name[i+1:]
		host, _ := egress.ParseHost(head)
		suffix, icann := publicsuffix.PublicSuffix(domain)
		known := asked[head] || strings.Contains(head, ".") && p.DecideName(host).Verdict == egress.Allowed
		if known && (!icann || suffix != domain) && (strings.Contains(head, ".") || strings.Contains(domain, ".")) {
			return true
		}
	}
	return false
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
