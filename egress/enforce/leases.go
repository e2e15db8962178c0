package enforce

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/outlatch/outlatch/egress"
)

const (
	// Clients keep addresses beyond their TTL, so a lease lasts that much longer.
	grace      = 5 * time.Minute
	longestTTL = 24 * time.Hour

	// A workload chooses the names under a wildcard, so what they cost is bounded.
	mostAddresses = 32768
	mostNames     = 64
)

// A lease says that a name led a client to an address. It admits new flows
// while it is live, and is remembered afterwards for those that are still open.
type lease struct {
	host    egress.Host
	until   time.Time
	live    bool
	watched bool // a rule names the host, so the workload cannot multiply it
}

// leases are one client's, newest first for each address.
type leases struct {
	mu     sync.RWMutex
	byAddr map[netip.Addr][]lease
	// evictAt is the size at which forgetting is next worth trying.
	evictAt int
}

func newLeases() *leases {
	return &leases{byAddr: map[netip.Addr][]lease{}, evictAt: mostAddresses}
}

func leaseEnd(ttl time.Duration) time.Time { return time.Now().Add(min(ttl, longestTTL) + grace) }

// renew extends the leases if all are live, and so already in the kernel.
func (l *leases) renew(host egress.Host, addrs []netip.Addr, until time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, addr := range addrs {
		if !slices.ContainsFunc(l.byAddr[addr], func(x lease) bool { return x.host == host && x.live }) {
			return false
		}
	}
	for _, addr := range addrs {
		l.put(addr, lease{host: host, until: until, live: true})
	}
	return true
}

func (l *leases) grant(host egress.Host, addrs []netip.Addr, until time.Time, watched bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, addr := range addrs {
		l.put(addr, lease{host: host, until: until, live: true, watched: watched})
	}
}

func (l *leases) put(addr netip.Addr, x lease) {
	list := l.byAddr[addr]
	i := slices.IndexFunc(list, func(old lease) bool { return old.host == x.host })
	if i >= 0 {
		x.watched = x.watched || list[i].watched
		if list[i].until.After(x.until) {
			x.until = list[i].until
		}
	} else if len(list) >= mostNames {
		for i = len(list) - 1; i >= 0 && list[i].watched && list[i].live; i-- {
		}
	}
	if i >= 0 {
		list = slices.Delete(list, i, i+1)
	}
	l.byAddr[addr] = slices.Insert(list, 0, x)
}

// names returns the names of an address, newest first.
func (l *leases) names(addr netip.Addr, liveOnly bool) []egress.Host {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return hostsOf(l.byAddr[addr], liveOnly)
}

func hostsOf(list []lease, liveOnly bool) []egress.Host {
	var hosts []egress.Host
	for _, x := range list {
		if x.live || !liveOnly {
			hosts = append(hosts, x.host)
		}
	}
	return hosts
}

// all returns the live names of every address that has some.
func (l *leases) all() map[netip.Addr][]egress.Host {
	l.mu.RLock()
	defer l.mu.RUnlock()
	all := make(map[netip.Addr][]egress.Host, len(l.byAddr))
	for addr, list := range l.byAddr {
		if hosts := hostsOf(list, true); len(hosts) > 0 {
			all[addr] = hosts
		}
	}
	return all
}

// lapse ends the leases that are due, and returns their addresses.
func (l *leases) lapse(now time.Time) []netip.Addr {
	l.mu.Lock()
	defer l.mu.Unlock()
	var changed []netip.Addr
	for addr, list := range l.byAddr {
		for i, x := range list {
			if x.live && now.After(x.until) {
				list[i].live = false
				changed = append(changed, addr)
			}
		}
	}
	return changed
}

func (l *leases) crowded() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return len(l.byAddr) >= l.evictAt
}

// evict forgets the addresses whose leases end soonest and returns them.
// It spares those that a rule names and those that are busy.
func (l *leases) evict(busy map[netip.Addr]bool) []netip.Addr {
	l.mu.Lock()
	defer l.mu.Unlock()
	var idle []netip.Addr
	for addr, list := range l.byAddr {
		if !busy[addr] && !slices.ContainsFunc(list, func(x lease) bool { return x.watched && x.live }) {
			idle = append(idle, addr)
		}
	}
	slices.SortFunc(idle, func(a, b netip.Addr) int { return l.byAddr[a][0].until.Compare(l.byAddr[b][0].until) })
	idle = idle[:max(0, len(idle)-mostAddresses*3/4)]
	for _, addr := range idle {
		delete(l.byAddr, addr)
	}
	l.evictAt = max(mostAddresses, len(l.byAddr)+mostAddresses/4)
	return idle
}
