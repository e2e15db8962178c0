package mitm

import (
	"net/http"
	"strings"

	"github.com/outlatch/outlatch/mitm/internal/http1"
	"github.com/outlatch/outlatch/mitm/internal/http2"
)

// acquire gives the exchange a connection to its origin, and reports whether it has been used before.
func (x *exchange) acquire(fresh bool) (reused bool, why *failure) {
	key := x.poolKey()
	grpc := (x.session.replayer != nil || x.proxy.cfg.Chain != nil) && isGRPC(x.request)
	// An HTTP/1 client gets an HTTP/1 origin wherever there is one, since only then do its bytes survive.
	key.multiplex = !x.nearIsHTTP1() || grpc && x.session.replayer != nil
	plain := !key.tls && !key.multiplex && x.request.Ambiguous == "" && strings.HasPrefix(x.request.Target, "/")

	if x.mayChain(key, grpc, plain) {
		chained := key
		chained.via, chained.multiplex, chained.absolute = viaChain, false, plain
		if reused, why = x.attach(chained, fresh); why == nil || !why.chainDown {
			return reused, x.proxy.countChained(why)
		}
		if why = x.proxy.bypassChain(why); why != nil {
			return false, why
		}
		x.note(NoteChainDown)
	}
	// Many proxies refuse CONNECT to port 80.
	upstream := x.proxy.cfg.Upstream
	key.absolute = plain && x.request.Upgrade == "" && upstream != nil && strings.HasPrefix(upstream.Scheme, "http")
	return x.attach(key, fresh)
}

// isGRPC leaves out gRPC-Web, which is ordinary HTTP.
func isGRPC(req *http1.Head) bool {
	variant, ok := strings.CutPrefix(req.Get("content-type"), "application/grpc")
	return ok && !strings.HasPrefix(variant, "-web")
}

func (x *exchange) attach(key poolKey, fresh bool) (reused bool, why *failure) {
	origin, stream, reused, why := x.obtain(key, fresh)
	if why != nil {
		return false, why
	}
	x.mu.Lock()
	x.origin = origin
	if stream != nil {
		x.far = http2Leg{stream, x.query.Scheme}
	} else {
		x.farConn = http1Leg{conn: origin.conn, request: x.request, headSize: x.proxy.cfg.Limits.HeadSize, translate: !x.nearIsHTTP1()}
		x.far = &x.farConn
	}
	x.mu.Unlock()
	return reused, x.connected(origin, x.abortLegs)
}

func (x *exchange) obtain(key poolKey, fresh bool) (origin *originConn, stream *http2.Stream, reused bool, why *failure) {
	s, pool := x.session, &x.proxy.pool
	usable := func(o *originConn) bool { return o.allowedBy(x.client.Policy, x.route.flow) }
	if o := s.pinned.Swap(nil); o != nil {
		if o.key == key && usable(o) && o.conn.Idle() {
			x.pin = true
			return o, nil, true, nil
		}
		o.close()
	}
	private := s.replayer != nil || x.request.Ambiguous != ""
	if !private && s.spare.Load() == nil {
		var dialed func()
		if origin, stream, dialed = pool.get(key, usable, fresh, x.context); origin != nil {
			return origin, stream, true, nil
		}
		defer dialed()
	}
	if origin, why = x.open(key); why != nil {
		return nil, nil, false, why
	}
	if origin.speaksHTTP2 {
		origin.h2 = x.proxy.newHTTP2Client(origin)
		stream = origin.h2.Reserve()
	}
	pool.add(origin, !private)
	return origin, stream, false, nil
}

func (p *Proxy) newHTTP2Client(o *originConn) *http2.Conn {
	return http2.NewClient(o.conn, http2.Limits{HeadSize: p.cfg.Limits.HeadSize, Idle: poolIdle})
}

// abortLegs is called with the lock held. A client that can still get an error page is left to get it.
func (x *exchange) abortLegs(cause error) {
	if x.origin != nil {
		x.far.abort(cause)
	}
	switch {
	case x.responding && x.nearIsHTTP1():
		x.session.conn.Abort()
	case x.responding:
		x.near.abort(cause)
	}
}

// release lets go of the origin's connection, if the exchange still has it.
// Unless the whole response has been read, the connection is not used again.
func (x *exchange) release(whole bool) {
	x.mu.Lock()
	origin, far := x.origin, x.far
	x.origin = nil
	keep := origin != nil && whole && x.reusable()
	x.mu.Unlock()
	switch {
	case origin == nil:
	case origin.h2 != nil:
		far.(http2Leg).Close()
		if origin.private {
			origin.close()
		}
	case !keep:
		origin.close()
	case x.pin || bindsConnection(x.request):
		x.session.pinned.Swap(origin).close()
	default:
		x.proxy.pool.put(origin)
	}
}

// outgoing returns the head as this origin is to get it.
func (x *exchange) outgoing() *http1.Head {
	head, origin := x.withSecrets(x.request), x.origin
	if len(head.Hosts) == 0 && !x.verbatim() {
		head = head.Replace("Host: " + x.route.flow.Host.JoinPort(x.dest.port) + "\r\n")
	}
	if origin.key.via == viaChain {
		head = head.Replace(chainField + ": " + x.proxy.id + "\r\n")
	}
	if origin.key.absolute {
		const defaultPort = ":80"
		head = head.WithTarget("http://"+strings.TrimSuffix(origin.address, defaultPort)+head.Target).
			Replace(proxyAuthorization(origin.proxyURL), "proxy-authorization")
	}
	return head
}

// switches reports whether the connection stops being HTTP/1 after the response's head.
func (x *exchange) switches() bool {
	status := x.response.Status
	return status == http.StatusSwitchingProtocols || x.request.Method == http.MethodConnect && status < http.StatusMultipleChoices
}
