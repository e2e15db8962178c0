package lab

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// Query is a question that a resolver received.
type Query struct {
	// Name is in lower case, without the final dot.
	Name string
	// Type is "A", "AAAA", "TXT" and so on.
	Type string
}

// Resolver is a programmable DNS server in World that logs its queries.
// A name that it was not given is NXDOMAIN.
type Resolver struct {
	Addr netip.AddrPort

	mu       sync.Mutex
	zone     map[string]entry
	handlers map[string]dns.HandlerFunc
	queries  []Query
}

type entry struct {
	addrs []netip.Addr
	ttl   uint32
}

// NewResolver starts another resolver on port 53 of addr, over UDP and TCP.
func (l *Lab) NewResolver(addr netip.Addr) *Resolver {
	l.t.Helper()
	l.World.AddAddress("lo", netip.PrefixFrom(addr, addr.BitLen()))
	r := &Resolver{Addr: netip.AddrPortFrom(addr, 53), zone: map[string]entry{}, handlers: map[string]dns.HandlerFunc{}}
	for _, s := range []*dns.Server{
		{PacketConn: l.World.ListenPacket(r.Addr.String())},
		{Listener: l.World.Listen(r.Addr.String())},
	} {
		started := make(chan struct{})
		s.Handler, s.NotifyStartedFunc = dns.HandlerFunc(r.serve), func() { close(started) }
		go func() { _ = s.ActivateAndServe() }()
		<-started
		l.t.Cleanup(func() { _ = s.Shutdown() })
	}
	return r
}

// Set points a name, or a wildcard such as *.cdn.test, at addrs for 60 seconds at a time.
func (r *Resolver) Set(name string, addrs ...netip.Addr) { r.SetTTL(name, 60, addrs...) }

// SetTTL is Set with a chosen time to live.
func (r *Resolver) SetTTL(name string, ttl uint32, addrs ...netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.zone[canonical(name)] = entry{addrs, ttl}
}

// Remove makes a name NXDOMAIN again.
func (r *Resolver) Remove(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.zone, canonical(name))
}

// Handle lets h answer, fail or ignore the queries for a name. With nil the zone answers again.
func (r *Resolver) Handle(name string, h dns.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handlers[canonical(name)] = h
}

// Queries returns the log.
func (r *Resolver) Queries() []Query {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.queries)
}

// Saw reports whether any query held the labels of name, with or without more on either side.
func (r *Resolver) Saw(name string) bool {
	return slices.ContainsFunc(r.Queries(), func(q Query) bool {
		return strings.Contains("."+q.Name+".", "."+canonical(name)+".")
	})
}

func (r *Resolver) addresses(name string) []netip.Addr {
	e, _ := r.find(canonical(name))
	return e.addrs
}

func (r *Resolver) find(name string) (entry, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e, ok := r.zone[name]
	for !ok && name != "" {
		_, name, _ = strings.Cut(name, ".")
		e, ok = r.zone["*."+name]
	}
	return e, ok
}

func (r *Resolver) serve(w dns.ResponseWriter, req *dns.Msg) {
	q := req.Question[0]
	name := canonical(q.Name)
	r.mu.Lock()
	r.queries = append(r.queries, Query{name, dns.Type(q.Qtype).String()})
	h := r.handlers[name]
	r.mu.Unlock()
	if h != nil {
		h(w, req)
		return
	}
	reply := new(dns.Msg).SetReply(req)
	reply.RecursionAvailable = true
	e, ok := r.find(name)
	if !ok {
		reply.Rcode = dns.RcodeNameError
	}
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: e.ttl}
	for _, addr := range e.addrs {
		switch {
		case q.Qtype == dns.TypeA && addr.Is4():
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		case q.Qtype == dns.TypeAAAA && addr.Is6():
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	if _, udp := w.LocalAddr().(*net.UDPAddr); udp {
		reply.Truncate(dns.MinMsgSize)
	}
	_ = w.WriteMsg(reply)
}

func canonical(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }
