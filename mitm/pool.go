package mitm

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/mitm/internal/http2"
)

const (
	poolIdle     = 30 * time.Second
	maxIdleEach  = 256
	maxPooled    = 2048
	sweepsPerAge = 3
)

type via uint8

const (
	viaDefault via = iota // direct, or through Config.Upstream
	viaChain
)

// A poolKey holds all that two requests must have in common to share a connection.
type poolKey struct {
	client     string
	host       egress.Host
	preferred  netip.Addr // the address that the client chose
	port       uint16
	tls        bool
	serverName egress.Host
	lax        bool // the origin is a target, so its certificate need not verify
	multiplex  bool // HTTP/2 is preferred
	absolute   bool // requests go to a proxy in absolute form
	via        via
}

func (f *flow) poolKey() poolKey {
	key := poolKey{client: f.client.Name, host: f.route.flow.Host, preferred: f.route.flow.Addr, port: f.dest.port}
	if f.dest.tls {
		key.tls, key.serverName, key.lax = true, f.route.serverName, f.route.decision.Target
	}
	return key
}

func (k poolKey) connection() egress.Flow { return egress.Flow{Host: k.host, Port: k.port} }

// A pool keeps connections to origins between requests. Its zero value is ready.
type pool struct {
	running sync.WaitGroup // the readers of HTTP/2 connections

	mu      sync.Mutex
	origins map[poolKey]*poolEntry
	count   int
	sweeper *time.Timer
}

type poolEntry struct {
	idle    []*originConn // HTTP/1, oldest first
	shared  []*originConn // HTTP/2
	dialing chan struct{} // closed when a dial that may yield a shared connection has ended
	single  bool          // the origin has declined HTTP/2
}

// get returns a connection that usable accepts, with a stream if it is HTTP/2.
// If there is none, the caller dials, and then calls dialed.
func (p *pool) get(key poolKey, usable func(*originConn) bool, fresh bool, ctx func() context.Context) (_ *originConn, _ *http2.Stream, dialed func()) {
	for waited := false; ; {
		p.mu.Lock()
		e := p.entry(key)
		for _, o := range e.shared {
			if !usable(o) {
				continue
			}
			if stream := o.h2.Reserve(); stream != nil {
				p.mu.Unlock()
				return o, stream, nil
			}
		}
		switch dialing := e.dialing; {
		case len(e.idle) > 0 && !fresh:
			o := e.idle[len(e.idle)-1]
			e.idle = slices.Delete(e.idle, len(e.idle)-1, len(e.idle))
			p.count--
			p.mu.Unlock()
			if usable(o) && o.conn.Idle() {
				return o, nil, nil
			}
			o.close()
		case !key.multiplex || e.single || waited:
			p.mu.Unlock()
			return nil, nil, func() {}
		case dialing == nil:
			e.dialing = make(chan struct{})
			p.mu.Unlock()
			return nil, nil, func() {
				p.mu.Lock()
				defer p.mu.Unlock()
				close(e.dialing)
				e.dialing = nil
			}
		default:
			// A burst of streams shares one handshake.
			p.mu.Unlock()
			select {
			case <-dialing:
			case <-ctx().Done():
			}
			waited = true
		}
	}
}

func (p *pool) entry(key poolKey) *poolEntry {
	e := p.origins[key]
	if e == nil {
		if p.origins == nil {
			p.origins = map[poolKey]*poolEntry{}
			p.sweeper = time.AfterFunc(poolIdle/sweepsPerAge, p.sweep)
		}
		e = new(poolEntry)
		p.origins[key] = e
	}
	return e
}

// add takes note of a new connection and, if it is HTTP/2, runs it.
func (p *pool) add(o *originConn, share bool) {
	if o.private = !share; o.private {
		if o.h2 != nil {
			o.running.Go(o.h2.Run)
		}
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.entry(o.key)
	if e.single = o.h2 == nil; e.single {
		return
	}
	p.makeRoom()
	e.shared = append(e.shared, o)
	p.count++
	p.running.Go(func() {
		o.h2.Run()
		p.mu.Lock()
		defer p.mu.Unlock()
		e.shared = slices.DeleteFunc(e.shared, func(other *originConn) bool { return other == o })
		p.count--
	})
}

// put keeps an HTTP/1 connection whose exchange has ended cleanly.
func (p *pool) put(o *originConn) {
	o.conn.Shrink()
	o.idleSince = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.entry(o.key)
	if len(e.idle) == maxIdleEach {
		o.close()
		return
	}
	p.makeRoom()
	e.idle = append(e.idle, o)
	p.count++
}

// makeRoom gives up a connection to a random origin, so that a crawl cannot crowd out a busy one.
func (p *pool) makeRoom() {
	if p.count < maxPooled {
		return
	}
	for _, e := range p.origins {
		if len(e.idle) > 0 {
			e.idle[0].close()
			e.idle = slices.Delete(e.idle, 0, 1)
			p.count--
			return
		}
		if len(e.shared) > 0 {
			e.shared[0].h2.Drain()
			return
		}
	}
}

func (p *pool) sweep() {
	p.retain(func(o *originConn) bool { return o.h2 != nil || time.Since(o.idleSince) < poolIdle })
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, e := range p.origins {
		if len(e.idle) == 0 && len(e.shared) == 0 && e.dialing == nil {
			delete(p.origins, key)
		}
	}
	if len(p.origins) == 0 {
		p.origins = nil
	} else {
		p.sweeper.Reset(poolIdle / sweepsPerAge)
	}
}

// retain closes the connections that keep rejects, each once it is idle.
func (p *pool) retain(keep func(*originConn) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.origins {
		e.idle = slices.DeleteFunc(e.idle, func(o *originConn) bool {
			if keep(o) {
				return false
			}
			o.close()
			p.count--
			return true
		})
		for _, o := range e.shared {
			if !keep(o) {
				o.h2.Drain()
			}
		}
	}
}

// close empties the pool, which nothing may be using.
func (p *pool) close() {
	p.retain(func(o *originConn) bool {
		o.close()
		return o.h2 != nil
	})
	p.running.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.origins != nil {
		p.origins = nil
		p.sweeper.Stop()
	}
}
