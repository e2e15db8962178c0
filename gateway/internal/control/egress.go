package control

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/egress/enforce"
	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/gateway/internal/config"
)

// Inputs are what a policy is made of, besides the content of its file.
type Inputs struct {
	// Name is the client that traffic belongs to when no [[client]] entry claims it.
	Name   string
	Source config.Source
	// Watch reloads the file whenever its content changes.
	Watch bool

	Rules     []config.Rule
	Audit     bool
	Secrets   []config.Secret
	AllowFrom []netip.Prefix
	Hosts     map[string][]netip.Addr
	HostsFile config.HostsFile
	Own       []netip.Addr

	Logger *slog.Logger
}

// An Enforcer keeps the kernel and DNS in step with the policy.
type Enforcer interface {
	Start(context.Context, []enforce.Client) error
	Apply(context.Context, []enforce.Client) error
	Status() enforce.Status
}

// A Journal keeps small documents beside the records.
type Journal interface {
	Put(ctx context.Context, key string, v any) error
	Get(ctx context.Context, key string, v any) (found bool, err error)
}

// Running is the rest of a running gateway, as the policy needs it.
type Running struct {
	Topology enforce.Topology
	Enforcer Enforcer
	Journal  Journal
	// Listeners are the gateway's own, which no rule may open.
	Listeners []netip.AddrPort
	// Changed is called when a new policy is in force, and Reloaded after each reload.
	Changed  func()
	Reloaded func(error)
}

// Egress owns the policy. Readers take the current snapshot without a lock;
// edits build the next one, and swap it in once the kernel has accepted it.
//
// Until [Egress.Start] there is no gateway, and edits change the file alone.
type Egress struct {
	in      Inputs
	dialer  *egress.Dialer
	traffic *Traffic

	current atomic.Pointer[snapshot]
	running atomic.Pointer[Running]
	hits    sync.Map // hitKey to *atomic.Uint64

	mu        sync.Mutex // serialises edits
	changes   []api.Change
	proposals proposals
}

// NewEgress returns the policy of a loaded file. It has no secrets and enforces nothing yet.
func NewEgress(in Inputs, file *config.File) (*Egress, error) {
	e := &Egress{in: in}
	d := desired{file: file, rules: withFileRules(sourced(in.Rules, fromFlag), file)}
	if err := e.checkNames(file); err != nil {
		return nil, err
	}
	e.current.Store(e.compile(d))
	return e, nil
}

// Use gives the policy a dialer to resolve checked names with, and the records to make suggestions from.
func (e *Egress) Use(dialer *egress.Dialer, traffic *Traffic) { e.dialer, e.traffic = dialer, traffic }

// ReadSecrets reads the values of the secrets and the clients' passwords.
func (e *Egress) ReadSecrets() (err error) {
	d := e.current.Load().desired
	if d.secrets, err = e.readSecrets(d.file); err == nil {
		e.current.Store(e.compile(d))
	}
	return err
}

// Start puts the policy in force.
func (e *Egress) Start(ctx context.Context, r Running) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.running.Store(&r)
	s := e.compile(e.current.Load().desired)
	e.current.Store(s)
	if err := r.Enforcer.Start(ctx, s.enforced()); err != nil {
		return err
	}
	if _, err := r.Journal.Get(ctx, changesKey, &e.changes); err != nil {
		e.in.Logger.Warn("cannot read the history of the policy", "error", err)
	}
	e.record(ctx, e.difference("start", &snapshot{}, s))
	return nil
}

// apply makes d the policy. If it fails, the old one stands.
func (e *Egress) apply(ctx context.Context, kind string, d desired) (api.Change, error) {
	old, next := e.current.Load(), e.compile(d)
	r := e.running.Load()
	if r != nil {
		// A caller that hangs up must not leave the kernel and the proxy on different policies.
		if err := r.Enforcer.Apply(context.WithoutCancel(ctx), next.enforced()); err != nil {
			return api.Change{}, err
		}
	}
	e.current.Store(next)
	if r != nil {
		r.Changed()
	}
	return e.difference(kind, old, next), nil
}

const (
	upkeepInterval = time.Second
	// journalInterval bounds how stale the saved rule states are after a kill.
	journalInterval = 30 * time.Second
)

// Run drops rules as they expire, follows this host's addresses and hosts file and, if asked,
// the config file. When ctx ends it saves the last state of the rules.
func (e *Egress) Run(ctx context.Context) error {
	upkeep, journal := time.NewTicker(upkeepInterval), time.NewTicker(journalInterval)
	defer upkeep.Stop()
	defer journal.Stop()
	content := e.current.Load().file.Content
	file := watch{last: content, settled: content}
	for {
		select {
		case <-ctx.Done():
			e.SaveState(ctx)
			return nil
		case <-journal.C:
			e.SaveState(ctx)
		case <-upkeep.C:
			e.refresh(ctx)
			if e.in.Watch {
				file.look(ctx, e)
			}
		}
	}
}

func (e *Egress) refresh(ctx context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.current.Load()
	expired := !s.nextExpiry.IsZero() && !time.Now().Before(s.nextExpiry)
	if !expired && slices.Equal(s.own, e.ownAddresses(s.own)) && s.hostsVersion == e.in.HostsFile.Version() {
		return
	}
	change, err := e.apply(ctx, "expire", s.desired)
	if err != nil {
		e.in.Logger.Warn("cannot update the policy; trying again", "error", err)
	} else if len(change.Removed) > 0 {
		e.record(ctx, change)
	}
}

// ownAddresses lists this host's addresses, or returns known if it cannot.
func (e *Egress) ownAddresses(known []netip.Addr) []netip.Addr {
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return known
	}
	own := slices.Clone(e.in.Own)
	for _, addr := range addrs {
		// Link-local addresses are guarded anyway, and come and go with every container.
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil && !prefix.Addr().IsLinkLocalUnicast() {
			own = append(own, prefix.Addr())
		}
	}
	slices.SortFunc(own, netip.Addr.Compare)
	return own
}
