package dnsd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// exchangeTimeout is under the five seconds that glibc, musl and Go wait,
	// so that they hear of an outage.
	exchangeTimeout = 4 * time.Second
	// resendAfter is when silence brings a second packet, and the next server.
	resendAfter = time.Second
	// standInFor is how long a server that answered in place of the first is
	// asked first. It is short because servers may know different names.
	standInFor   = 30 * time.Second
	maxExchanges = 512
	// udpSize passes without fragments on any IPv6 path.
	udpSize = 1232
)

var errSilent = errors.New("no answer")

// An upstream asks a list of servers until one of them gives an answer.
type upstream struct {
	servers func() []netip.AddrPort
	slots   chan struct{}

	mu           sync.Mutex
	standIn      netip.AddrPort
	standInUntil time.Time
}

func newUpstream(servers func() []netip.AddrPort) *upstream {
	return &upstream{servers: servers, slots: make(chan struct{}, maxExchanges)}
}

func (u *upstream) exchange(ctx context.Context, q question) (*answer, error) {
	select {
	case u.slots <- struct{}{}:
		defer func() { <-u.slots }()
	case <-ctx.Done():
		return nil, errors.New("too many lookups are waiting for the resolver")
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type outcome struct {
		server netip.AddrPort
		reply  *dns.Msg
		err    error
	}
	servers := u.inOrder()
	outcomes := make(chan outcome, len(servers))
	var failures []string
	for asked := 0; len(failures) < len(servers); {
		var impatience <-chan time.Time
		if asked < len(servers) {
			server := servers[asked]
			asked++
			wg.Go(func() {
				reply, err := ask(ctx, server, q)
				outcomes <- outcome{server, reply, err}
			})
			impatience = time.After(resendAfter)
		}
		select {
		case <-impatience:
		case o := <-outcomes:
			if o.err != nil {
				failures = append(failures, fmt.Sprintf("resolver %s: %v", o.server, o.err))
				continue
			}
			if o.server != servers[0] {
				u.prefer(o.server)
			}
			return distil(q, o.reply), nil
		}
	}
	return nil, errors.New(strings.Join(failures, "; "))
}

func (u *upstream) inOrder() []netip.AddrPort {
	servers := u.servers()
	u.mu.Lock()
	defer u.mu.Unlock()
	if i := slices.Index(servers, u.standIn); i > 0 && time.Now().Before(u.standInUntil) {
		return slices.Concat(servers[i:], servers[:i])
	}
	return servers
}

func (u *upstream) prefer(server netip.AddrPort) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.standIn, u.standInUntil = server, time.Now().Add(standInFor)
}

// ask returns one server's NOERROR or NXDOMAIN reply to q.
func ask(ctx context.Context, server netip.AddrPort, q question) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(dns.Fqdn(q.name), q.qtype).SetEdns0(udpSize, false)
	reply, err := roundTrip(ctx, "udp", server, query)
	if err == nil && (reply.Rcode == dns.RcodeFormatError || reply.Rcode == dns.RcodeNotImplemented) {
		query.Extra = nil // The server may be older than EDNS.
		reply, err = roundTrip(ctx, "udp", server, query)
	}
	if err == nil && reply.Truncated {
		reply, err = roundTrip(ctx, "tcp", server, query)
	}
	var op *net.OpError
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, errSilent
	case errors.As(err, &op):
		return nil, op.Err // without our own port, which differs each time
	case err != nil:
		return nil, err
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return nil, fmt.Errorf("answered %s", cmp.Or(dns.RcodeToString[reply.Rcode], "with an unknown code"))
	case isReferral(reply):
		return nil, errors.New("does not recurse")
	}
	return reply, nil
}

// isReferral tells "ask those servers" from "no such record" (RFC 2308, section 2.2).
func isReferral(reply *dns.Msg) bool {
	has := func(rrtype uint16) bool {
		return slices.ContainsFunc(reply.Ns, func(rr dns.RR) bool { return rr.Header().Rrtype == rrtype })
	}
	return reply.Rcode == dns.RcodeSuccess && len(reply.Answer) == 0 && has(dns.TypeNS) && !has(dns.TypeSOA) &&
		!reply.Authoritative && !reply.RecursionAvailable
}

// roundTrip uses a new socket each time, for the sake of a random port.
func roundTrip(ctx context.Context, network string, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	socket, err := new(net.Dialer).DialContext(ctx, network, server.String())
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	// Some servers send more than they were offered.
	conn := &dns.Conn{Conn: socket, UDPSize: dns.DefaultMsgSize}
	for {
		if err := conn.WriteMsg(query); err != nil {
			return nil, err
		}
		if network == "udp" {
			if err := conn.SetReadDeadline(time.Now().Add(resendAfter)); err != nil {
				return nil, err
			}
		}
		if reply, err := awaitReply(conn, query); !errors.Is(err, os.ErrDeadlineExceeded) {
			return reply, err
		}
	}
}

// awaitReply skips whatever is not a reply to query.
func awaitReply(conn *dns.Conn, query *dns.Msg) (*dns.Msg, error) {
	for {
		packet, err := conn.ReadMsgHeader(nil)
		if errors.Is(err, dns.ErrShortRead) {
			continue
		} else if err != nil {
			return nil, err
		}
		reply := new(dns.Msg)
		// A truncated reply may end in the middle of a record.
		whole := reply.Unpack(packet) == nil
		if (whole || reply.Truncated) && repliesTo(reply, query) {
			return reply, nil
		}
	}
}

func repliesTo(reply, query *dns.Msg) bool {
	if !reply.Response || reply.Id != query.Id {
		return false
	}
	if len(reply.Question) == 0 {
		// Only a failure may leave the question out.
		return reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError
	}
	got, want := reply.Question[0], query.Question[0]
	return got.Qtype == want.Qtype && got.Qclass == want.Qclass && strings.EqualFold(got.Name, want.Name)
}
