package enforce

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/outlatch/outlatch/egress/internal/nft"
)

// path returns how the host forwards between a workload and a peer. It fails
// if the host might do more to their packets than a lane would.
func (r *router) path(workload, peer netip.Addr) (nft.Path, error) {
	out, outErr := routeTo(peer)
	back, backErr := routeTo(workload)
	if err := cmp.Or(outErr, backErr); err != nil {
		return nft.Path{}, err
	}
	switch {
	case back.Device != r.latch.Link || out.Device == r.latch.Link:
		return nft.Path{}, errors.New("the packets do not cross from the link to another device")
	case back.mtu != out.mtu:
		return nft.Path{}, fmt.Errorf("%s and %s differ in their MTU", back.Device, out.Device)
	}
	if err := r.latch.Alone(out.Device); err != nil {
		return nft.Path{}, err
	}
	return nft.Path{Out: out.Hop, Back: back.Hop, Disguise: out.source}, routesByAddressAlone(peer)
}

type route struct {
	nft.Hop
	source netip.Addr
	mtu    int
}

func routeTo(addr netip.Addr) (route, error) {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if err != nil || len(routes) == 0 {
		return route{}, errors.Join(fmt.Errorf("%s has no route", addr), err)
	}
	found := routes[0]
	link, err := netlink.LinkByIndex(found.LinkIndex)
	if err != nil {
		return route{}, err
	}
	device := link.Attrs()
	r := route{Hop: nft.Hop{Device: device.Name, Index: device.Index, Neighbour: cmp.Or(addrOf(found.Gw), addr)}, source: addrOf(found.Src), mtu: device.MTU}
	switch {
	case found.Type != unix.RTN_UNICAST || found.Via != nil || found.Encap != nil || found.MTU != 0 || r.source.Is4() != addr.Is4() || !r.source.IsValid():
		return route{}, fmt.Errorf("the route to %s is not a plain one", addr)
	case device.EncapType != "ether" || link.Type() == "bridge" || device.MasterIndex != 0:
		// A bridge may have run the IP hooks already.
		return route{}, fmt.Errorf("%s is not a plain Ethernet device", device.Name)
	}
	return r, nil
}

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// routesByAddressAlone fails if the host has policy routing or IPsec, which can treat each port differently.
func routesByAddressAlone(peer netip.Addr) error {
	family := netlink.FAMILY_V6
	if peer.Is4() {
		family = netlink.FAMILY_V4
	}
	rules, err := netlink.RuleList(family)
	if err != nil {
		return fmt.Errorf("cannot read the routing rules: %w", err)
	}
	builtIn := map[int]int{0: unix.RT_TABLE_LOCAL, 32766: unix.RT_TABLE_MAIN, 32767: unix.RT_TABLE_DEFAULT}
	if slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Table == 0 || builtIn[r.Priority] != r.Table }) {
		return errors.New("the host has routing rules")
	}
	policies, err := netlink.XfrmPolicyList(family)
	if err != nil {
		return fmt.Errorf("cannot read the IPsec policies: %w", err)
	}
	if len(policies) > 0 {
		return errors.New("the host has IPsec policies")
	}
	return nil
}
