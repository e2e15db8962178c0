package mitm

import (
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outlatch/outlatch/mitm/internal/http1"
	"github.com/outlatch/outlatch/mitm/internal/http2"
	"github.com/outlatch/outlatch/mitm/internal/wire"
)

// lingerTime is how long a client has to read our last bytes and close.
const lingerTime = time.Second

// A session is one client connection.
type session struct {
	proxy *Proxy
	conn  *wire.Conn
	peer  Peer
	dest  destination // unset on the explicit port until a tunnel is asked for

	// replayer is set when the session only stands in for a client, in [Proxy.Replay].
	replayer *Client
	// spare was opened before the client had spoken, and serves what it sends first.
	spare atomic.Pointer[originConn]
	// pinned holds authentication that belongs to the connection, as NTLM's does.
	pinned atomic.Pointer[originConn]

	mu       sync.Mutex
	flows    []*flow
	h2       *http2.Conn
	used     bool // something of it is on record
	local    bool // Config.Local has it
	draining bool
}

func (s *session) identify() *Client {
	if s.replayer != nil {
		return s.replayer
	}
	if client := s.proxy.cfg.Identify(s.peer); client != nil && client.Policy != nil {
		return client
	}
	return nil
}

func (s *session) expect(within time.Duration) { _ = s.conn.SetReadDeadline(time.Now().Add(within)) }

// serveHTTP1 serves the requests on a connection whose destination is known.
func (s *session) serveHTTP1() {
	for {
		head, ok := s.readRequest()
		if !ok || !s.newExchange(head).serveHTTP1() {
			return
		}
	}
}

// readRequest returns the next request's head, or false if there will be none.
func (s *session) readRequest() (*http1.Head, bool) {
	limits := &s.proxy.cfg.Limits
	if len(s.conn.Buffered()) == 0 {
		s.expect(limits.Idle)
		if s.conn.Fill() != nil {
			return nil, false
		}
	}
	text, err := http1.ReadHead((*headSource)(s), limits.HeadSize)
	s.conn.Resume()
	var head *http1.Head
	if err == nil {
		head, err = http1.ParseRequest(text)
	}
	if err == nil {
		return head, true
	}
	if text == "" {
		text = string(s.conn.Buffered()[:min(len(s.conn.Buffered()), limits.HeadSize)])
	}
	if !isBlank(text) {
		s.newExchange(&http1.Head{Text: text, Version: "HTTP/1.1", Close: true}).endHTTP1(s.badRequest(err))
	}
	return nil, false
}

// A headSource starts the handshake limit only when a head does not arrive in one piece.
type headSource session

func (s *headSource) Buffered() []byte { return s.conn.Buffered() }
func (s *headSource) Discard(n int)    { s.conn.Discard(n) }

func (s *headSource) Fill() error {
	if isBlank(string(s.conn.Buffered()[:min(len(s.conn.Buffered()), 8)])) {
		// Some clients end a body with a spare CRLF, and then lie idle.
		(*session)(s).expect(s.proxy.cfg.Limits.Idle)
	} else {
		(*session)(s).expect(s.proxy.cfg.Limits.Handshake)
	}
	return s.conn.Fill()
}

func isBlank(s string) bool {
	return !slices.ContainsFunc([]byte(s), func(c byte) bool { return c != '\r' && c != '\n' })
}

func (s *session) badRequest(err error) *failure {
	switch {
	case errors.Is(err, http1.ErrTooLarge):
		return refusal(http.StatusRequestHeaderFieldsTooLarge, codeLimit, "the request's head is over the limit of %d bytes", s.proxy.cfg.Limits.HeadSize)
	case isTimeout(err):
		return refusal(http.StatusRequestTimeout, codeLimit, "the request's head stalled for %v", s.proxy.cfg.Limits.Handshake)
	}
	return refusal(http.StatusBadRequest, codeProtocol, "malformed request: %w", err)
}

// newHTTP2 turns the connection into an HTTP/2 server, which the caller runs.
func (s *session) newHTTP2(handler func(*http2.Stream)) *http2.Conn {
	limits := http2.Limits{HeadSize: s.proxy.cfg.Limits.HeadSize, Idle: s.proxy.cfg.Limits.Idle}
	return http2.NewServer(s.conn, limits, func(stream *http2.Stream) {
		defer s.contain()
		handler(stream)
	})
}

func (s *session) runHTTP2(conn *http2.Conn) {
	s.mu.Lock()
	s.h2 = conn
	if s.draining {
		conn.Drain()
	}
	s.mu.Unlock()
	conn.Run()
}

func (s *session) serveStream(stream *http2.Stream) {
	head, more, err := stream.ReadHead()
	if err != nil {
		head = &http1.Head{Version: "HTTP/1.1"}
	}
	x := s.newExchange(head)
	x.overHTTP2(stream, more)
	if err != nil {
		x.end(s.badRequest(err))
		return
	}
	x.end(x.run())
}

func (s *session) add(f *flow) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flows = append(s.flows, f)
}

func (s *session) remove(f *flow, recorded bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.flows, f); i >= 0 {
		s.flows = slices.Delete(s.flows, i, i+1)
	}
	s.used = s.used || recorded
}

func (s *session) snapshot() []*flow {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.flows)
}

func (s *session) isDraining() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.draining
}

// drain closes the connection as soon as nothing is in progress on it.
func (s *session) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	switch {
	case s.h2 != nil:
		s.h2.Drain()
	case len(s.flows) == 0 && !s.local:
		s.conn.Close()
	}
}

func (s *session) cut(why *failure) {
	for _, f := range s.snapshot() {
		f.abort(why)
	}
	s.conn.Close()
}

func (s *session) close() {
	s.conn.Close()
	s.spare.Swap(nil).close()
	s.pinned.Swap(nil).close()
	s.mu.Lock()
	used := s.used
	s.mu.Unlock()
	if !used && s.dest.host.IsValid() {
		s.recordConnection(nil)
	}
}
