package enforce

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/egress/internal/dnsd"
)

const (
	healInterval = 500 * time.Millisecond
	firstRetry   = time.Second
	slowestRetry = 30 * time.Second
	// A host is looked up again when its TTL ends, within these bounds.
	soonestRefresh = 10 * time.Second
	latestRefresh  = 5 * time.Minute

	lookupTimeout   = 3 * time.Second
	resolveDeadline = 10 * time.Second // for all the new hosts of one Apply
	parallelLookups = 64
	mostWarnings    = 20
)

// A watch is a host that rules name, and that is therefore resolved whether or
// not the workload asks: a scanner may be given the address alone. It is
// immutable once it is among the watches.
type watch struct {
	host    egress.Host
	clients []string
	static  bool // every client has fixed addresses for it
	allowed bool // not only a deny rule names it

	addrs []netip.Addr
	until time.Time // when their lease ends
	err   error     // of the last lookup
	retry time.Duration
	due   time.Time
}

type watches struct {
	mu     sync.Mutex
	byName map[string]*watch
}

func (ws *watches) get(name string) *watch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return ws.byName[name]
}

func (ws *watches) replace(byName map[string]*watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.byName = byName
}

// update stores a lookup's result, unless an Apply has replaced the watch meanwhile.
func (ws *watches) update(old, fresh *watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byName[old.host.Name()] == old {
		ws.byName[old.host.Name()] = fresh
	}
}

func (ws *watches) due(now time.Time) []*watch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	var due []*watch
	for _, w := range ws.byName {
		if !w.due.After(now) {
			due = append(due, w)
		}
	}
	return due
}

func (w *watch) answerFor(c *client) ([]netip.Addr, time.Time) {
	if addrs := c.Policy.StaticHost(w.host.Name()); len(addrs) > 0 {
		return addrs, leaseEnd(latestRefresh)
	}
	return w.addrs, w.until
}

// wantedBy returns the hosts to watch for the clients, with nothing looked up.
func wantedBy(s *state) map[string]*watch {
	wanted := map[string]*watch{}
	for _, c := range s.clients {
		rules := c.Policy.Rules()
		// A denied host inside a permitted range is kept out only if its address is known.
		ranged := c.zone != nil && slices.ContainsFunc(rules, func(r *egress.Rule) bool {
			return r.Action() != egress.Deny && r.Direct() && r.Prefix().IsValid() && !r.Prefix().IsSingleIP()
		})
		for _, r := range rules {
			host, err := egress.ParseHost(r.Name())
			if err != nil {
				continue
			}
			allowed := r.Action() != egress.Deny && r.Direct() && c.Policy.DecideName(host).Passes()
			if !allowed && (!ranged || r.Action() != egress.Deny || len(c.Policy.Denials(host)) == 0) {
				continue
			}
			w := wanted[r.Name()]
			if w == nil {
				w = &watch{host: host, static: true}
				wanted[r.Name()] = w
			}
			if !slices.Contains(w.clients, c.Name) {
				w.clients = append(w.clients, c.Name)
			}
			w.static = w.static && len(c.Policy.StaticHost(r.Name())) > 0
			w.allowed = w.allowed || allowed
		}
	}
	return wanted
}

// resolveNew returns the watches that s needs. It looks up only those that are
// new, so that a host known to be dead does not slow every later edit.
func (e *Enforcer) resolveNew(ctx context.Context, s *state) map[string]*watch {
	wanted := wantedBy(s)
	var fresh []*watch
	for name, w := range wanted {
		if old := e.watches.get(name); old != nil && old.static == w.static {
			w.addrs, w.until, w.err, w.retry, w.due = old.addrs, old.until, old.err, old.retry, old.due
		} else {
			fresh = append(fresh, w)
		}
	}
	bounded, cancel := context.WithTimeout(ctx, resolveDeadline)
	defer cancel()
	inParallel(fresh, func(w *watch) { e.resolve(bounded, w) })
	if ctx.Err() != nil {
		return nil
	}

	dead := slices.DeleteFunc(fresh, func(w *watch) bool { return w.err == nil })
	slices.SortFunc(dead, func(a, b *watch) int { return strings.Compare(a.host.Name(), b.host.Name()) })
	for _, w := range dead[:min(len(dead), mostWarnings)] {
		e.cfg.Logger.Warn(w.host.Name() + " is unresolved (" + w.cause() + "); " + w.consequence())
	}
	if len(dead) > mostWarnings {
		e.cfg.Logger.Warn("more hosts are unresolved; 'outlatch egress list' has them all", "count", len(dead)-mostWarnings)
	}
	return wanted
}

func (w *watch) cause() string {
	switch {
	case errors.Is(w.err, dnsd.ErrNoSuchHost):
		return "no such host"
	case errors.Is(w.err, context.DeadlineExceeded):
		return "the resolver did not answer in time"
	}
	return strings.TrimPrefix(w.err.Error(), "look up "+w.host.Name()+": ")
}

// consequence says what it means that the host has no addresses.
func (w *watch) consequence() string {
	if w.allowed {
		return "its rule allows nothing until it resolves"
	}
	return "until it resolves, its deny rule cannot keep it out of a permitted range: deny its address too"
}

func (e *Enforcer) resolve(ctx context.Context, w *watch) {
	if w.static {
		w.due = time.Now().Add(latestRefresh)
		return
	}
	var addrs []netip.Addr
	var ttl time.Duration
	if w.err = ctx.Err(); w.err == nil {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		addrs, ttl, w.err = e.lookup(ctx, w.host.Name())
	}
	if w.err == nil {
		w.addrs, w.until, w.retry = addrs, leaseEnd(ttl), 0
		w.due = time.Now().Add(min(max(ttl, soonestRefresh), latestRefresh))
		return
	}
	w.retry = min(max(2*w.retry, firstRetry), slowestRetry)
	w.due = time.Now().Add(w.retry)
	if errors.Is(w.err, dnsd.ErrNoSuchHost) {
		w.addrs = nil
	} else {
		// An outage says nothing about the host, so its last addresses stand.
		w.until = leaseEnd(w.retry)
	}
}

func (e *Enforcer) heal(ctx context.Context) {
	inParallel(e.watches.due(time.Now()), func(old *watch) {
		w := *old
		if e.resolve(ctx, &w); ctx.Err() != nil {
			return
		}
		for _, name := range w.clients {
			c := e.state.Load().byName[name]
			if c == nil {
				continue
			}
			addrs, until := w.answerFor(c)
			if err := e.learn(name, w.host, addrs, until, true); err != nil {
				w.err, w.due = err, time.Now().Add(firstRetry)
			}
		}
		e.watches.update(old, &w)
		if old.err != nil && len(old.addrs) == 0 && w.err == nil {
			e.cfg.Logger.Info(w.host.Name() + " resolves now; its rule is in force")
		}
	})
}

func inParallel(ws []*watch, f func(*watch)) {
	var g errgroup.Group
	g.SetLimit(parallelLookups)
	for _, w := range ws {
		g.Go(func() error {
			f(w)
			return nil
		})
	}
	_ = g.Wait()
}
