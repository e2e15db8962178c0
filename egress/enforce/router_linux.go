package enforce

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/outlatch/outlatch/egress/internal/forwarding"
	"github.com/outlatch/outlatch/egress/internal/nft"
)

// inspectLink refuses a link on which enforcing would cut the host off, and
// reports whether it is a network whose machines may need this host's DHCP.
func inspectLink(name string) (dhcp bool, err error) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return false, fmt.Errorf("no network interface is named %q; 'ip link' lists them", name)
	}
	if link.Attrs().Flags&net.FlagLoopback != 0 {
		return false, fmt.Errorf("%s is the loopback interface; to enforce on this machine's own processes use --sidecar", name)
	}
	if master, err := netlink.LinkByIndex(link.Attrs().MasterIndex); err == nil {
		return false, fmt.Errorf("%s is a port of %s, which is where its packets are routed: name that instead", name, master.Attrs().Name)
	}
	routes, _ := netlink.RouteList(link, netlink.FAMILY_ALL)
	for _, route := range routes {
		if route.Type == unix.RTN_UNICAST && (route.Dst == nil || route.Dst.IP.IsUnspecified()) {
			return false, fmt.Errorf("%s has this host's default route: name the interface that faces the workload", name)
		}
	}
	return link.Type() != "veth", nil
}

func linkExists(name string) bool {
	_, err := net.InterfaceByName(name)
	return err == nil
}

// A router makes the host carry a link's packets: it turns forwarding on, and
// gets them past other firewalls. Both are shared with other gateways.
type router struct {
	conn   *nft.Conn
	latch  *nft.Latch
	logger *slog.Logger
	needed bool // some rule passes packets; web rules alone need no forwarding

	switches  []forwarding.Switch // the journal as last seen, in case it is flushed
	failures  map[bool]error      // why forwarding is off, for IPv6 and not
	obstacles []nft.Obstacle
	surveyed  survey
}

// A survey is the circumstances in which other firewalls were last read.
type survey struct {
	done, needed bool
	epoch        uint32
}

// reclaim undoes what killed gateways left.
func (r *router) reclaim() error {
	return r.conn.Locked(func() error { return r.tidy(1) })
}

// leave removes the latch. The last gateway to do so turns forwarding off again.
func (r *router) leave() error {
	return r.conn.Locked(func() error { return errors.Join(r.latch.Remove(), r.tidy(0)) })
}

// tidy reclaims leftovers, and restores forwarding if there are no more living gateways than ours.
func (r *router) tidy(ours int) error {
	err := r.conn.Reclaim()
	links, linksErr := r.conn.Links()
	if linksErr != nil || len(links) > ours {
		return errors.Join(err, linksErr)
	}
	journal, journalErr := r.conn.Switches()
	var stuck error
	for _, s := range r.merged(journal) {
		stuck = errors.Join(stuck, s.Set(false))
	}
	if stuck == nil && len(journal) > 0 {
		stuck = r.conn.SetSwitches(nil)
	}
	return errors.Join(err, journalErr, stuck)
}

// merged returns the switches that are ours, by the journal, by memory or newly.
func (r *router) merged(lists ...[]forwarding.Switch) []forwarding.Switch {
	var all []forwarding.Switch
	for _, s := range slices.Concat(append(lists, r.switches)...) {
		if !slices.Contains(all, s) && s.Ours() {
			all = append(all, s)
		}
	}
	return all
}

// sync brings the host up to date. What it cannot do is reported by condition.
func (r *router) sync() {
	if err := r.forward(); err != nil {
		r.failures[false] = err
	}
	epoch, _ := r.conn.Epoch()
	now := survey{true, r.needed, epoch}
	// Changes to the legacy iptables move no epoch, so an obstacle is looked at until it is gone.
	if now == r.surveyed && len(r.obstacles) == 0 {
		return
	}
	obstacles, err := r.conn.Except(r.latch.Link, r.needed)
	if err != nil {
		r.logger.Debug("other firewalls could not be read", "error", err)
		return
	}
	obstacles = slices.DeleteFunc(obstacles, func(o nft.Obstacle) bool { return o.Forward && !r.needed })
	for _, o := range obstacles {
		if !slices.Contains(r.obstacles, o) {
			r.logger.Warn(describeObstacle(o))
		}
	}
	r.obstacles, r.surveyed = obstacles, now
}

func (r *router) forward() error {
	r.failures = map[bool]error{}
	var off []forwarding.Switch
	plan := func() (journal, wanted []forwarding.Switch, err error) {
		off = nil
		for _, ipv6 := range []bool{false, true} {
			if r.needed {
				switches, err := forwarding.Off(ipv6)
				off, r.failures[ipv6] = append(off, switches...), err
			}
		}
		journal, err = r.conn.Switches()
		return journal, r.merged(journal, off), err
	}
	journal, wanted, err := plan()
	if err != nil || len(off) == 0 && slices.Equal(journal, wanted) && slices.Equal(wanted, r.switches) {
		return err
	}
	return r.conn.Locked(func() error {
		journal, wanted, err := plan()
		// The rules that keep others from being routed go in before the switch is turned.
		if err == nil && !slices.Equal(journal, wanted) {
			err = r.conn.SetSwitches(wanted)
		}
		if err == nil {
			err = r.latch.GuardSwitches(wanted)
		}
		if err != nil {
			return err
		}
		r.switches = wanted
		for _, s := range off {
			err = errors.Join(err, s.Set(true))
		}
		return err
	})
}

func describeObstacle(o nft.Obstacle) string {
	if o.Forward {
		return o.Cause + ", so direct rules do not work; to fix it: " + o.Fix
	}
	return o.Cause + ", so DNS and web rules do not work; to fix it: " + o.Fix
}

func (r *router) condition() (blocked string, notes []string) {
	if err := r.failures[false]; err != nil {
		blocked = fmt.Sprintf("IP forwarding cannot be turned on (%v); set net.ipv4.ip_forward=1", err)
		notes = append(notes, blocked)
	}
	if err := r.failures[true]; err != nil {
		notes = append(notes, fmt.Sprintf("direct rules do not work over IPv6 (%v); set net.ipv6.conf.all.forwarding=1", err))
	}
	for _, o := range r.obstacles {
		notes = append(notes, describeObstacle(o))
		if o.Forward {
			blocked = o.Cause + "; to fix it: " + o.Fix
		}
	}
	return blocked, notes
}
