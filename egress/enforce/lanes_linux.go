package enforce

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/egress/internal/nft"
	"github.com/outlatch/outlatch/egress/internal/packet"
)

const (
	// Each lane costs every packet on its two devices a little.
	mostLanes      = 8
	reviewInterval = 500 * time.Millisecond
	laneIdleAfter  = 2 * time.Second
	// What stops one lane usually stops the next, and finding it can mean reading a large firewall.
	laneRetryAfter = time.Second

	// A scan gets a lane for so many probes within the window, and a stream for so many packets a second.
	scanProbes, scanWindow = 256, 100 * time.Millisecond
	streamRate             = 10_000
	mostWatchedScans       = 1024
)

// lanes opens an [nft.Lane] for each fast scan and busy stream, and closes it
// when it might carry what the usual way would not. A nil *lanes does nothing.
type lanes struct {
	k *netfilter

	// Only the reader of the log uses these two.
	probes map[scan]int
	window time.Time

	scans chan scan
	busy  chan packet.Flow // pairs of addresses

	// The commit lock guards these, so that no lane outlives the plan it was opened under.
	open  []*lane
	retry time.Time
}

// A scan is the SYNs that differ only in their destination port, as nmap's do.
type scan struct {
	packet.Flow
	sequence uint32
}

type lane struct {
	*nft.Lane
	cargo nft.Cargo
	path  nft.Path

	packets, bytes uint64 // on record
	active         time.Time
	doomed         bool // it could not be closed
}

func newLanes(k *netfilter) *lanes {
	return &lanes{k: k, probes: map[scan]int{}, scans: make(chan scan, mostLanes), busy: make(chan packet.Flow, mostLanes)}
}

func offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

// notePassed is told of the first packet of each direct flow.
func (ls *lanes) notePassed(f packet.Flow, header []byte) {
	sequence, ok := packet.SYN(header)
	if ls == nil || !ok {
		return
	}
	if time.Since(ls.window) > scanWindow || len(ls.probes) >= mostWatchedScans {
		clear(ls.probes)
		ls.window = time.Now()
	}
	f.Dst = netip.AddrPortFrom(f.Dst.Addr(), 0)
	s := scan{f, sequence}
	if ls.probes[s]++; ls.probes[s] == scanProbes {
		offer(ls.scans, s)
	}
}

// noteTraffic is told how many packets a second take the usual way between two addresses.
func (ls *lanes) noteTraffic(pair packet.Flow, rate float64) {
	if ls != nil && pair.Protocol == egress.TCP && rate >= streamRate {
		offer(ls.busy, pair)
	}
}

func (ls *lanes) run(ctx context.Context) error {
	locked := func(f func() error) error {
		ls.k.e.commit.Lock()
		defer ls.k.e.commit.Unlock()
		return f()
	}
	ticker := time.NewTicker(reviewInterval)
	defer ticker.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return locked(func() error { return ls.close(func(*lane) bool { return true }) })
		case s := <-ls.scans:
			err = locked(func() error {
				return ls.attempt(s.Flow, func(c *client) ([]nft.Cargo, error) { return probesOf(c, s), nil })
			})
		case pair := <-ls.busy:
			err = locked(func() error {
				return ls.attempt(pair, func(c *client) ([]nft.Cargo, error) { return ls.streamsOf(c, pair) })
			})
		case <-ticker.C:
			err = locked(func() error { return ls.close(ls.spent) })
		}
		if err != nil {
			ls.k.e.cfg.Logger.Debug("no lane", "reason", err)
		}
	}
}

// probesOf leaves out the ports about which the kernel has more to decide: those of the web, those with a rate, and DNS.
func probesOf(c *client, s scan) []nft.Cargo {
	var ports egress.Ports
	for _, span := range c.zone.Class(s.Dst.Addr()).Spans {
		if span.Protocol == egress.TCP && span.Action == nft.Direct && len(span.Limits) == 0 {
			ports = append(ports, span.Ports)
		}
	}
	if ports = ports.Union(nil).Without(egress.Ports{{First: 53, Last: 53}}); len(ports) == 0 {
		return nil
	}
	return []nft.Cargo{{Flow: s.Flow, Ports: ports, Sequence: s.sequence}}
}

// streamsOf asks the policy again: a flow is cut only after the plan that refuses it is loaded.
func (ls *lanes) streamsOf(c *client, pair packet.Flow) ([]nft.Cargo, error) {
	streams, err := ls.k.table.Streams(pair.Src.Addr(), pair.Dst.Addr())
	if len(streams) > mostLanes {
		return nil, errors.New("the traffic is spread over too many connections")
	}
	var cargoes []nft.Cargo
	for _, f := range streams {
		if c.carries(f, false) {
			cargoes = append(cargoes, nft.Cargo{Flow: f})
		}
	}
	return cargoes, err
}

func (ls *lanes) attempt(pair packet.Flow, find func(*client) ([]nft.Cargo, error)) (err error) {
	c := ls.k.e.state.Load().at(pair.Src.Addr())
	if c == nil || c.zone == nil || len(ls.open) >= mostLanes || time.Now().Before(ls.retry) {
		return nil
	}
	defer func() {
		if err != nil {
			ls.retry, err = time.Now().Add(laneRetryAfter), fmt.Errorf("to %s: %w", pair.Dst.Addr(), err)
		}
	}()
	path, err := ls.k.router.path(pair.Src.Addr(), pair.Dst.Addr())
	if err != nil {
		return err
	}
	cargoes, err := find(c)
	for _, cargo := range cargoes {
		same := func(l *lane) bool { return l.cargo.Flow == cargo.Flow && l.cargo.Sequence == cargo.Sequence }
		if len(ls.open) >= mostLanes || slices.ContainsFunc(ls.open, same) {
			continue
		}
		l := &lane{cargo: cargo, path: path, active: time.Now()}
		if ls.excuse(l) != nil {
			continue
		}
		if l.Lane, err = ls.k.latch.OpenLane(cargo, path); err != nil {
			return err
		}
		ls.open = append(ls.open, l)
	}
	return err
}

// excuse keeps a stream's entry in the connection table. A scan's probes have none.
func (ls *lanes) excuse(l *lane) error {
	if l.cargo.IsScan() {
		return nil
	}
	return ls.k.table.Excuse(l.cargo.Flow, l.path.Disguise)
}

// spent records what a lane has carried, and reports whether it is idle or the host has changed under it.
func (ls *lanes) spent(l *lane) bool {
	packets, bytes, err := l.Carried()
	if err != nil {
		return true
	}
	ls.record(l, packets, bytes)
	path, err := ls.k.router.path(l.cargo.Src.Addr(), l.cargo.Dst.Addr())
	return err != nil || path != l.path || ls.excuse(l) != nil || time.Since(l.active) > laneIdleAfter
}

func (ls *lanes) record(l *lane, packets, bytes uint64) {
	r := ls.k.recorder
	if packets > l.packets && r.folder.Count(r.sandbox(l.cargo.Flow), l.cargo.Flow, packets-l.packets, bytes-l.bytes) {
		l.packets, l.bytes, l.active = packets, bytes, time.Now()
	}
}

// close closes the lanes that match, and those that it could not close before.
func (ls *lanes) close(match func(*lane) bool) (err error) {
	if ls == nil {
		return nil
	}
	ls.open = slices.DeleteFunc(ls.open, func(l *lane) bool {
		if !l.doomed && !match(l) {
			return false
		}
		packets, bytes, failure := l.Close()
		if l.doomed = failure != nil; l.doomed {
			err = fmt.Errorf("cannot close the lane to %s: %w", l.cargo.Dst.Addr(), failure)
			return false
		}
		ls.record(l, packets, bytes)
		return true
	})
	return err
}
