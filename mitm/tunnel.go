package mitm

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/mitm/internal/wire"
)

// refusalWait is how long a silent client has to send a request, and so get an
// error page, once its origin has proved unreachable.
const refusalWait = time.Second

func (s *session) newTunnel(layer egress.Layer) *flow {
	f := &flow{query: egress.Flow{Layer: layer}}
	f.begin(s, egress.KindTunnel)
	return f
}

// tunnel relays a judged connection unread.
func (f *flow) tunnel() {
	origin, why := f.dial()
	if why != nil {
		f.finish(why)
		f.session.conn.Abort()
		return
	}
	f.relay(origin)
}

// dial opens a tunnel's connection. If we ended the client's TLS, we begin our own.
func (f *flow) dial() (*originConn, *failure) {
	if why := f.pace(); why != nil {
		return nil, why
	}
	return f.open(f.poolKey())
}

func (f *flow) relay(origin *originConn) {
	defer origin.close()
	client := f.session.conn
	client.Resume()
	why := f.connected(origin, func(error) {
		origin.conn.Abort()
		client.Abort()
	})
	if why == nil {
		f.watch()
		f.splice(client, origin.conn, nil, nil)
	}
	f.finish(why)
}

// awaitGreeting connects a silent client that may be tunnelled, and waits to
// see which side speaks. It reports whether it has served the connection.
func (s *session) awaitGreeting() bool {
	f := s.newTunnel(egress.Stream)
	if f.judge() != nil {
		f.forget()
		return false
	}
	origin, why := f.open(f.poolKey())
	if why != nil {
		s.expect(refusalWait)
		if _, err := s.conn.Peek(1); err == nil {
			f.forget()
			return false
		}
		f.finish(why)
		s.conn.Abort()
		return true
	}

	s.expect(s.proxy.cfg.Limits.Idle)
	var listening sync.WaitGroup
	listening.Go(func() {
		_, _ = origin.conn.Peek(1)
		s.conn.Interrupt()
	})
	_, err := s.conn.Peek(1)
	origin.conn.Interrupt()
	listening.Wait()
	origin.conn.Resume()
	if err != nil {
		f.relay(origin)
		return true
	}
	f.forget()
	s.spare.Store(origin)
	return false
}

// A tap sees the bytes that go one way, and returns those to pass on. It is last called with none.
type tap func(p []byte) []byte

// splice copies both ways until both have ended. The end of one is passed on as a half-close.
func (f *flow) splice(client, origin *wire.Conn, up, down tap) {
	var uploading sync.WaitGroup
	uploading.Go(func() {
		if err := f.pump(origin, client, up, &f.proxy.sent); err != nil {
			f.abort(clientGone(err))
		}
	})
	if err := f.pump(client, origin, down, &f.proxy.received); err != nil {
		f.abort(&failure{code: codeProtocol, cause: fmt.Errorf("the connection to the origin broke: %w", err)})
	}
	uploading.Wait()
}

// pump returns only errors of reading. After one of writing, the other direction may still have bytes to deliver.
func (f *flow) pump(dst, src *wire.Conn, through tap, total *atomic.Uint64) error {
	defer f.halfClosed.Store(true)
	for {
		_, err := src.Peek(1)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		p := src.Buffered()
		src.Discard(len(p))
		f.moved.Add(uint64(len(p)))
		total.Add(uint64(len(p)))
		if through != nil {
			p = through(p)
		}
		if _, broken := dst.Write(p); broken != nil {
			return nil
		}
		if err != nil {
			if errors.Is(dst.CloseWrite(), errors.ErrUnsupported) {
				dst.Close()
			}
			return nil
		}
	}
}
