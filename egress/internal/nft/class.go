package nft

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/outlatch/outlatch/egress"
)

// An Action is what the kernel does with a new flow.
type Action uint8

// The actions.
const (
	// Direct passes it.
	Direct Action = iota + 1
	// Intercept sends a socket's connection to the proxy, and refuses raw probes.
	Intercept
	// Shared sends a socket's connection to the proxy, and passes raw probes that carry no data.
	Shared
)

// A Class is what may be done with an address. Most addresses share a few
// classes, so the kernel looks up the class and then the port: a table of
// address ranges times port ranges would take minutes to load.
type Class struct {
	Spans []Span // they do not overlap
	key   string
}

// A Span is the action for some ports of one protocol.
type Span struct {
	Protocol egress.Protocol
	Ports    egress.PortRange
	Action   Action
	Limits   []*egress.Rule // whose rates new direct flows count against
}

// Equal reports whether the kernel would treat both classes alike.
func (c Class) Equal(other Class) bool { return c.key == other.key }

// Span returns the span that holds a port, or the zero Span.
func (c Class) Span(protocol egress.Protocol, port uint16) Span {
	for _, s := range c.Spans {
		if s.Protocol == protocol && s.Ports.First <= port && port <= s.Ports.Last {
			return s
		}
	}
	return Span{}
}

func (c *Class) add(s Span) {
	c.Spans = append(c.Spans, s)
	key := append([]byte(c.key), s.Protocol[0], byte(s.Action))
	key = binary.BigEndian.AppendUint16(key, s.Ports.First)
	key = binary.BigEndian.AppendUint16(key, s.Ports.Last)
	for _, r := range s.Limits {
		key = append(key, r.ID()...)
	}
	c.key = string(append(key, 0))
}

var dnsPort = egress.Ports{{First: 53, Last: 53}}

// Classify returns the class of an address that the given names led to. What
// one of them grants passes, unless a deny rule for any of them takes it back.
func (z *Zone) Classify(addr netip.Addr, names []egress.Host) Class {
	hosts := append([]egress.Host{egress.HostOf(addr)}, names...)
	var grants, denials []egress.Grant
	var web egress.Ports
	for _, h := range hosts {
		grants = append(grants, z.policy.Grants(h, addr)...)
		web = web.Union(z.policy.WebPorts(h))
	}
	for _, h := range names {
		denials = append(denials, z.policy.Denials(h)...)
	}

	var class Class
	for _, protocol := range []egress.Protocol{egress.TCP, egress.UDP, egress.ICMP} {
		direct := granted(protocol, grants, denials)
		add := func(ports egress.Ports, action Action) {
			for _, r := range ports {
				z.addSpans(&class, Span{Protocol: protocol, Ports: r, Action: action}, addr, hosts)
			}
		}
		if protocol == egress.TCP {
			unread := direct.Without(web)
			add(direct.Without(unread), Shared)
			add(web.Without(direct).Without(z.Web), Intercept)
			direct = unread
		}
		add(direct, Direct)
	}
	return class
}

// Unmoved reports whether one more name is sure to leave an address's class as
// it is. It costs the same however many names the address has.
func (z *Zone) Unmoved(addr netip.Addr, name egress.Host) bool {
	return len(z.policy.Denials(name)) == 0 && z.Classify(addr, []egress.Host{name}).Equal(z.Class(addr))
}

func granted(protocol egress.Protocol, grants, denials []egress.Grant) egress.Ports {
	var ports egress.Ports
	for _, g := range grants {
		switch {
		case g.Protocol != protocol:
		case g.Rule == nil && protocol != egress.ICMP:
			// Audit mode still answers DNS itself, or denied names could be looked up.
			ports = ports.Union(g.Ports.Without(dnsPort))
		default:
			ports = ports.Union(g.Ports)
		}
	}
	for _, d := range denials {
		if d.Protocol == protocol {
			ports = ports.Without(d.Ports)
		}
	}
	return ports
}

// addSpans adds s to the class, cut wherever the rates that apply to it change.
func (z *Zone) addSpans(class *Class, s Span, addr netip.Addr, hosts []egress.Host) {
	if len(z.rateEdges) == 0 || s.Action == Intercept {
		class.add(s)
		return
	}
	last := s.Ports.Last
	s.Limits = z.limits(s.Protocol, addr, s.Ports.First, hosts)
	for _, edge := range z.rateEdges {
		if edge <= int(s.Ports.First) || edge > int(last) {
			continue
		}
		if limits := z.limits(s.Protocol, addr, uint16(edge), hosts); !slices.Equal(limits, s.Limits) {
			s.Ports.Last = uint16(edge - 1)
			class.add(s)
			s.Ports.First, s.Limits = uint16(edge), limits
		}
	}
	s.Ports.Last = last
	class.add(s)
}

func (z *Zone) limits(protocol egress.Protocol, addr netip.Addr, port uint16, hosts []egress.Host) []*egress.Rule {
	var limits []*egress.Rule
	for _, h := range hosts {
		d := z.policy.Decide(egress.Flow{Layer: egress.Packets, Protocol: protocol, Host: h, Addr: addr, Port: port})
		for _, r := range d.Shaping {
			if r.Direct() && r.Options().Rate.Count > 0 && !slices.Contains(limits, r) {
				limits = append(limits, r)
			}
		}
	}
	return limits
}
