package mitm

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/mitm/internal/http1"
	"github.com/outlatch/outlatch/mitm/internal/http2"
)

const (
	noteAmbiguous = "ambiguous framing, relayed as sent on a connection that is not reused: "
	noteForeign   = "it names a host that no rule allows, which is allowed towards a target"
)

// An exchange is one request on its way to an origin, and the response on its way back.
//
// It runs on its client's goroutine. A second one starts only for a request
// body that has not already arrived, or to notice that a waiting client has left.
type exchange struct {
	flow
	request *http1.Head
	hasBody bool

	near     leg // the client's side
	nearConn http1Leg
	far      leg // the origin's side; the lock guards changes to it and to origin
	farConn  http1Leg
	origin   *originConn
	response *http1.Head

	secrets   []Credential // whose hosts the request names
	injected  bool
	held      []byte // the request's body so far, for a second attempt
	helpers   sync.WaitGroup
	upgraded  func() // serves the connection after a switch of protocols
	closeNear bool
	pin       bool // the connection to the origin stays with this client

	// The lock guards the rest.
	requestCopy, responseCopy capture
	uploading                 chan struct{} // closed when the upload, if there is one, has stopped
	helped                    bool          // a helper has been started
	ending                    bool          // the helpers are being stopped
	overflowed                bool          // held has been given up
	uploaded                  bool          // the whole request has been written
	watching                  bool          // the client's connection is being watched, or must not be
	responding                bool          // it is too late for an error page
	spoiled                   bool          // the origin's connection cannot be used again
	ambiguous                 bool
}

func (s *session) newExchange(head *http1.Head) *exchange {
	x := &exchange{request: head}
	x.exchange = x
	x.begin(s, egress.KindHTTP)
	length := head.BodyLength("")
	x.nearConn = http1Leg{Body: http1.NewBody(s.conn, length), conn: s.conn, request: head}
	x.near, x.hasBody = &x.nearConn, length != 0
	x.requestCopy = capture{head: head, framed: true, ended: !x.hasBody}
	x.nearConn.Raw = true

	r := x.record
	r.Method, r.Version, r.TLS = head.Method, head.Version, s.dest.tls
	r.Host, r.Port = s.dest.host.String(), s.dest.port
	x.hosts = head.Hosts
	if head.Target != "" {
		_, authority, target := http1.SplitURL(head.Target)
		if authority != "" {
			x.hosts = append([]string{authority}, x.hosts...)
		}
		r.Path, r.Query, _ = strings.Cut(target, "?")
	}
	x.query = egress.Flow{Scheme: "http", Method: head.Method, Path: r.Path}
	return x
}

func (x *exchange) overHTTP2(stream *http2.Stream, hasBody bool) {
	x.near, x.hasBody, x.watching = http2Leg{Stream: stream}, hasBody, true
	x.requestCopy.framed, x.requestCopy.ended = false, !hasBody
	x.record.Version = "HTTP/2"
	stream.OnFail(func(err error) { x.uploadFailed(x.uploadFailure(err)) })
}

func (x *exchange) nearIsHTTP1() bool { return x.near == &x.nearConn }

// serveHTTP1 runs the exchange, and reports whether its connection can take another.
func (x *exchange) serveHTTP1() bool {
	why := x.run()
	if why == nil && x.upgraded != nil {
		x.upgraded()
		return false
	}
	return x.endHTTP1(why)
}

// endHTTP1 ends the exchange, and reports whether its connection can take another.
func (x *exchange) endHTTP1(why *failure) bool {
	x.end(why)
	s := x.session
	if x.closeNear || x.request.Close || !x.requestCopy.ended || s.isDraining() {
		s.conn.Linger(lingerTime)
		return false
	}
	return true
}

func (x *exchange) run() *failure {
	if why := x.judge(); why != nil {
		return why
	}
	if why := x.vet(); why != nil {
		return why
	}
	x.secrets = x.credentials()
	x.request = withRuleHeaders(x.request, x.route.decision.Shaping)
	if x.secrets != nil && x.request.Upgrade != "" {
		// Compressed frames could not be masked.
		x.request = x.request.Replace("", "sec-websocket-extensions")
	}
	x.requestCopy.head = x.request
	x.watch()
	if why := x.pace(); why != nil {
		return why
	}
	return x.forward()
}

// vet refuses what could take a request past the policy, unless the origin is there to be tested.
func (x *exchange) vet() *failure {
	head, target := x.request, x.route.decision.Target
	if end := strings.IndexAny(x.query.Path, " \t"); end >= 0 {
		// Some origins end the path at its first space.
		q := x.query
		q.Path = q.Path[:end]
		if _, why := x.dest.route(x.client.Policy, q, x.hosts); why != nil {
			return why
		}
	}
	switch {
	case x.proxy.cfg.Chain != nil && strings.Contains(head.Text, x.proxy.id):
		return chainLoop()
	case head.Method == http.MethodConnect && (!target || !x.nearIsHTTP1()):
		return refusal(http.StatusForbidden, codeDenied, "CONNECT to an origin would open a tunnel that the policy cannot judge")
	case head.Ambiguous != "" && !target:
		x.closeNear = true
		why := refusal(http.StatusBadRequest, codeProtocol, "the request is ambiguous: %s", head.Ambiguous)
		why.advice = "Such a request is sent only to a target: --target " + quoteRule(x.route.host.String())
		return why
	case head.Ambiguous != "", head.Method == http.MethodConnect:
		if why := x.unreadable(); why != nil {
			return why
		}
	}
	if head.Ambiguous != "" {
		x.giveUpFraming(head.Ambiguous)
	}
	if x.route.foreign {
		x.note(noteForeign)
	}
	return nil
}

// unreadable refuses to relay the rest of a connection unread if a request that a deny rule names could ride in it.
func (x *exchange) unreadable() *failure {
	f := x.route.flow
	f.Layer, f.Method, f.Path = egress.Stream, "", ""
	for _, f.Host = range append([]egress.Host{f.Host}, x.route.claims...) {
		if d := x.client.Policy.Decide(f); !d.Passes() && d.Rule != nil {
			return denial(f, d)
		}
	}
	return nil
}

// giveUpFraming makes all that the client sends part of this request.
func (x *exchange) giveUpFraming(why string) {
	x.nearConn.GiveUp()
	x.note(noteAmbiguous + why)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.ambiguous, x.spoiled, x.overflowed = true, true, true
	if !x.hasBody {
		x.hasBody, x.requestCopy.ended = true, false
	}
}

// end tells the client of any failure, waits for the helpers and records the exchange.
func (x *exchange) end(why *failure) {
	why = cmp.Or(x.failure(), why)
	x.mu.Lock()
	unsent, responding := x.far == nil, x.responding
	x.ending = true
	x.mu.Unlock()
	x.release(false)
	if why != nil {
		// An HTTP/2 client gets the origin's reset as it is: gRPC reads a status from its code.
		switch _, reset := errors.AsType[http2.Reset](why.cause); {
		case responding, reset && !x.nearIsHTTP1():
			x.cutNear(why.cause)
		case unsent && x.request.Ambiguous == "":
			_ = x.readAhead() // so that the record shows what was refused
			fallthrough
		default:
			x.sendPage(why)
		}
	}
	x.stopHelpers()
	x.closeNear = x.closeNear || x.ambiguous || x.request.Ambiguous != ""
	if x.ambiguous && why == nil {
		x.requestCopy.ended = true
	}
	x.finish(why)
}

func (x *exchange) sendPage(why *failure) {
	x.mu.Lock()
	x.closeNear = x.closeNear || !x.requestCopy.ended || x.request.Ambiguous != ""
	x.mu.Unlock()
	head, text := why.page(x.closeNear || x.request.Close)
	more := x.request.Method != http.MethodHead
	x.nearConn.translate = false
	// A client that does not read must not hold the exchange.
	stuck := time.AfterFunc(x.proxy.cfg.Limits.Handshake, func() { x.near.abort(why.cause) })
	defer stuck.Stop()
	err := x.near.writeHead(head, more)
	if err == nil && more {
		err = x.near.write([]byte(text), true, "")
	}
	x.closeNear = cmp.Or(err, x.near.flush()) != nil || x.closeNear
}

// cutNear leaves the client in no doubt that its response is incomplete.
func (x *exchange) cutNear(cause error) {
	x.closeNear = true
	if x.nearIsHTTP1() && x.nearConn.sending == http1.UntilClose {
		x.session.conn.Abort()
	}
	x.near.abort(cause)
}
