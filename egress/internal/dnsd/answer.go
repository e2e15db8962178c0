package dnsd

import (
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// TTLs, in seconds.
const (
	maxTTL = 3600
	// Absence is remembered only briefly, so that a dead host heals soon.
	maxNegativeTTL = 5
	// Static hosts can be edited while the gateway runs.
	staticTTL = 10
)

const (
	maxChain  = 16 // CNAMEs followed within one reply
	maxListed = 16 // records named in an event
)

// An answer is the part of a reply that bears on its question. It is shared
// between goroutines and never changes.
type answer struct {
	rcode   int          // NOERROR or NXDOMAIN
	records []dns.RR     // the CNAME chain in order, then the records at its end
	soa     dns.RR       // of a negative answer, if it had one
	addrs   []netip.Addr // of the A or AAAA records
	listed  []string     // the records' values, for an event
	expires time.Time
	size    int // roughly, in bytes of memory
}

// noData says that a name exists but has no record of the type.
var noData = &answer{}

// distil keeps of a reply only the records on the chain that starts at the
// question's name. Whatever else a server adds must not become a grant.
func distil(q question, reply *dns.Msg) *answer {
	a := &answer{rcode: reply.Rcode}
	ttl := uint32(maxTTL)
	owner := dns.Fqdn(q.name)
	for q.qtype != dns.TypeCNAME && len(a.records) < maxChain {
		aliases := recordsAt(reply.Answer, owner, dns.TypeCNAME)
		if len(aliases) == 0 || slices.Contains(a.records, aliases[0]) {
			break
		}
		alias, ok := aliases[0].(*dns.CNAME)
		if !ok {
			break
		}
		a.add(alias)
		owner = alias.Target
	}
	chain := len(a.records)
	if reply.Rcode == dns.RcodeSuccess {
		for _, rr := range recordsAt(reply.Answer, owner, q.qtype) {
			a.add(rr)
		}
	}
	for _, rr := range a.records {
		ttl = min(ttl, recordTTL(rr))
	}
	if len(a.records) == chain {
		ttl = min(ttl, a.takeAuthority(reply.Ns))
	}
	a.expires = time.Now().Add(time.Duration(ttl) * time.Second)
	return a
}

// takeAuthority keeps the SOA of a negative reply and returns how long the
// reply may be cached (RFC 2308, section 5).
func (a *answer) takeAuthority(authority []dns.RR) uint32 {
	for _, rr := range authority {
		if soa, ok := rr.(*dns.SOA); ok {
			a.soa = soa
			return min(recordTTL(soa), soa.Minttl, maxNegativeTTL)
		}
	}
	if a.rcode == dns.RcodeSuccess {
		// Small forwarders send no SOA. Without this, every connection to a
		// host that has only IPv4 would wait for an AAAA query.
		return maxNegativeTTL
	}
	return 0
}

// addressAnswer answers q with those of addrs that are of its family.
func addressAnswer(q question, addrs []netip.Addr, ttl uint32) *answer {
	a := &answer{expires: time.Now().Add(time.Duration(ttl) * time.Second)}
	header := dns.RR_Header{Name: dns.Fqdn(q.name), Rrtype: q.qtype, Class: dns.ClassINET}
	for _, addr := range addrs {
		switch addr = addr.Unmap(); {
		case q.qtype == dns.TypeA && addr.Is4():
			a.add(&dns.A{Hdr: header, A: addr.AsSlice()})
		case q.qtype == dns.TypeAAAA && addr.Is6():
			a.add(&dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	return a
}

// add appends rr, unless it repeats an address or lacks one.
func (a *answer) add(rr dns.RR) {
	if addr, isAddress := addressOf(rr); isAddress {
		if !addr.IsValid() || slices.Contains(a.addrs, addr) {
			return
		}
		a.addrs = append(a.addrs, addr)
	}
	a.records = append(a.records, rr)
	a.size += 128 + 2*dns.Len(rr)
	if len(a.listed) < maxListed {
		a.listed = append(a.listed, valueOf(rr))
	}
}

// ttl returns the seconds that the answer has left, rounded up.
func (a *answer) ttl(now time.Time) uint32 {
	if !a.expires.After(now) {
		return 0
	}
	return uint32((a.expires.Sub(now) + time.Second - 1) / time.Second)
}

func recordsAt(records []dns.RR, owner string, rrtype uint16) []dns.RR {
	var found []dns.RR
	for _, rr := range records {
		if h := rr.Header(); h.Rrtype == rrtype && h.Class == dns.ClassINET && strings.EqualFold(h.Name, owner) {
			found = append(found, rr)
		}
	}
	return found
}

// recordTTL reads a TTL with its top bit set as zero (RFC 2181, section 8).
func recordTTL(rr dns.RR) uint32 {
	if ttl := rr.Header().Ttl; ttl <= math.MaxInt32 {
		return ttl
	}
	return 0
}

func addressOf(rr dns.RR) (addr netip.Addr, isAddress bool) {
	switch rr := rr.(type) {
	case *dns.A:
		addr, _ = netip.AddrFromSlice(rr.A)
	case *dns.AAAA:
		addr, _ = netip.AddrFromSlice(rr.AAAA)
	default:
		return addr, false
	}
	return addr.Unmap(), true
}

func valueOf(rr dns.RR) string {
	if addr, isAddress := addressOf(rr); isAddress {
		return addr.String()
	}
	if alias, ok := rr.(*dns.CNAME); ok {
		return strings.TrimSuffix(alias.Target, ".")
	}
	value := strings.TrimPrefix(rr.String(), rr.Header().String())
	return value[:min(len(value), 255)]
}
