package mitm

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/mitm/internal/inject"
)

const (
	// Most exchanges end before firstTick, and so never pay for being watched.
	firstTick   = 100 * time.Millisecond
	longestTick = 5 * time.Second
	// A flow is on record after firstReport, and again whenever its age has doubled.
	firstReport = time.Second
)

// A flow is an exchange or a tunnel in progress: its verdict, its record, and the means to end it.
type flow struct {
	session *session
	proxy   *Proxy

	// What was asked, fixed before judge.
	peer  Peer
	dest  *destination
	query egress.Flow
	hosts []string

	// Set by judge.
	generation uint64
	client     *Client
	route      route
	mask       inject.Mask // for all of the client's secrets

	moved      atomic.Uint64 // bytes, either way
	halfClosed atomic.Bool
	delayed    atomic.Bool

	mu       sync.Mutex
	record   *Exchange
	exchange *exchange // nil for a tunnel
	reached  netip.Addr
	tracked  bool
	over     bool
	failed   *failure
	onAbort  func(error)
	ctx      context.Context
	cancel   context.CancelFunc

	timer            *time.Timer
	lastMoved        uint64
	lastActive       time.Time
	reportAt         time.Duration
	reported, unsent bool
}

func (f *flow) begin(s *session, kind egress.Kind) {
	f.session, f.proxy, f.peer, f.dest = s, s.proxy, s.peer, &s.dest
	f.record = &Exchange{Event: egress.Event{Time: time.Now(), Kind: kind, Protocol: egress.TCP}}
	s.add(f)
}

// judge identifies the client and asks its policy.
func (f *flow) judge() (why *failure) {
	f.generation = f.proxy.generation.Load()
	r := f.record
	r.Host, r.Address, r.Port = f.dest.host.String(), f.dest.host.Addr(), f.dest.port
	r.TLS = r.TLS || f.dest.tls
	if f.dest.tls {
		f.query.Scheme = "https"
	}
	if f.client = f.session.identify(); f.client == nil {
		return unknownClient(f.peer.Transparent)
	}
	f.mask = f.proxy.maskFor(f.client.Credentials)
	f.route, why = f.dest.route(f.client.Policy, f.query, f.hosts)
	d := &f.route.decision
	r.Sandbox, r.Host = f.client.Name, f.route.host.String()
	r.Verdict, r.Rule, r.Reason = d.Verdict, d.RuleText(), d.Reason
	if admit := f.proxy.cfg.Admit; why == nil && admit != nil {
		if err := admit(); err != nil {
			return refusal(http.StatusForbidden, codeLimit, "%w", err)
		}
	}
	return why
}

// connected takes note of the flow's connection, and of what ends it.
func (f *flow) connected(o *originConn, onAbort func(error)) *failure {
	f.mu.Lock()
	f.onAbort = onAbort
	f.record.Address = cmp.Or(o.addr, f.record.Address)
	f.record.Chained = o.key.via == viaChain
	f.mu.Unlock()
	if o.note != "" {
		f.note(o.note)
	}
	f.track(o.addr)
	return f.failure()
}

// context returns a context that ends with the flow. Only a flow that has to wait needs one.
func (f *flow) context() context.Context {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx == nil {
		if f.ctx, f.cancel = context.WithCancel(context.Background()); f.failed != nil {
			f.cancel()
		}
	}
	return f.ctx
}

// abort ends the flow from any goroutine. The first cause stands.
func (f *flow) abort(why *failure) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failed != nil || f.over {
		return
	}
	f.failed = why
	if f.cancel != nil {
		f.cancel()
	}
	if f.onAbort != nil {
		f.onAbort(why.cause)
	}
}

func (f *flow) failure() *failure {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.failed
}

func (f *flow) note(text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Contains(f.record.Notes, text) {
		f.record.Notes = append(f.record.Notes, text)
	}
}

// watch starts the timer that keeps the idle limits and puts a long flow on record.
func (f *flow) watch() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer == nil {
		f.lastActive, f.reportAt, f.unsent = time.Now(), firstReport, true
		f.timer = time.AfterFunc(firstTick, f.tick)
	}
}

func (f *flow) tick() {
	limits := &f.proxy.cfg.Limits
	limit := limits.Idle
	if f.halfClosed.Load() {
		limit = limits.HalfClosed
	}
	f.mu.Lock()
	if f.over {
		f.mu.Unlock()
		return
	}
	now := time.Now()
	if moved := f.moved.Load(); moved != f.lastMoved || f.delayed.Load() {
		f.lastMoved, f.lastActive, f.unsent = moved, now, true
	}
	age, stalled := now.Sub(f.record.Time), now.Sub(f.lastActive) >= limit
	if age >= f.reportAt && f.unsent && f.session.replayer == nil {
		f.reportOpen()
		f.reportAt, f.unsent = 2*age, false
	}
	if f.exchange != nil {
		f.exchange.watchClient()
	}
	f.timer.Reset(min(max(age, firstReport-age), longestTick, limits.HalfClosed/4))
	f.mu.Unlock()

	if stalled {
		f.abort(&failure{code: codeTimeout, cause: fmt.Errorf("timed out: nothing moved for %v", limit)})
	}
}

// reportOpen is called with the lock held, so that it cannot overtake the last report.
func (f *flow) reportOpen() {
	if !f.reported {
		f.record.Key, f.reported = f.proxy.keys.Add(1), true
	}
	open := *f.record
	open.Open, open.Notes, open.WebSocket = true, slices.Clone(open.Notes), slices.Clone(open.WebSocket)
	f.complete(&open)
	f.proxy.cfg.Record(&open)
}

// complete fills in what has moved so far.
func (f *flow) complete(r *Exchange) {
	r.Duration = time.Since(r.Time)
	if f.exchange == nil {
		r.Bytes = f.moved.Load()
	} else {
		r.Request, r.Response = f.exchange.requestCopy.message(), f.exchange.responseCopy.message()
	}
	scrub(r, f.mask)
}

// stop ends the flow's life, and reports false if it had already ended.
func (f *flow) stop() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.over {
		return false
	}
	f.over, f.tracked = true, false
	if f.timer != nil {
		f.timer.Stop()
	}
	if f.cancel != nil {
		f.cancel()
	}
	return true
}

// forget ends a flow that was only a question.
func (f *flow) forget() {
	f.stop()
	f.session.remove(f, false)
}

// finish ends the flow and records it.
func (f *flow) finish(why *failure) {
	if !f.stop() {
		return
	}
	defer f.session.remove(f, true)
	r := f.record
	if f.client == nil { // it was refused before it could be judged
		if client := f.session.identify(); client != nil {
			r.Sandbox, f.mask = client.Name, f.proxy.maskFor(client.Credentials)
		}
	}
	if why = cmp.Or(f.failed, why); why != nil {
		r.ErrorCode = why.code
		if why.denies || r.Verdict == "" {
			r.Verdict, r.Rule, r.Reason = egress.Denied, why.rule, why.cause.Error()
		} else {
			r.Error = why.cause.Error()
		}
		if !why.denies && !why.byClient {
			f.proxy.upstreamErrors.Add(1)
		}
	}
	f.complete(r)
	if f.session.replayer == nil {
		f.proxy.cfg.Record(r)
	}
}
