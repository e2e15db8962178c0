package netns

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	innerName = "eth0"

	gatewayEnd = 1
	sandboxEnd = 2

	subnetsInPool = 1 << 14
)

// pools are cut into the /30 networks of links. A later one serves when the
// host has routes of its own into the earlier.
var pools = []netip.Prefix{
	netip.MustParsePrefix("10.213.0.0/16"),
	netip.MustParsePrefix("172.29.0.0/16"),
	netip.MustParsePrefix("100.123.0.0/16"),
}

// A subnet is the addresses of one link. The link's name holds the index, so
// the kernel's refusal of a second link by that name keeps subnets apart.
type subnet struct {
	pool  netip.Prefix
	index int
}

func (s subnet) name() string { return fmt.Sprint("olatch", s.index) }

func (s subnet) addr4(end byte) netip.Prefix {
	b := s.pool.Addr().As4()
	b[2], b[3] = byte(s.index>>6), byte(s.index<<2)|end
	return netip.PrefixFrom(netip.AddrFrom4(b), 30)
}

func (s subnet) addr6(end byte) netip.Prefix {
	b := [16]byte{0xfd, 'o', 'u', 't', 'l', 'a', byte(s.index >> 8), byte(s.index), 15: end}
	return netip.PrefixFrom(netip.AddrFrom16(b), 64)
}

// taken reports whether the host has its own use for the subnet. Routes wider
// than a pool, such as a VPN's to all of 10.0.0.0/8, do not count.
func (s subnet) taken(routes []netlink.Route) bool {
	for _, route := range routes {
		if route.Dst == nil {
			continue
		}
		dst, err := netip.ParsePrefix(route.Dst.String())
		if err == nil && dst.Bits() >= s.pool.Bits() && dst.Overlaps(s.addr4(0)) {
			return true
		}
	}
	return false
}

// A Veth is the link between the caller's namespace and a sandbox's. It goes
// when that namespace does, so a crash leaves none behind.
type Veth struct {
	// Name and Gateway belong to the caller's end.
	Name    string
	Gateway netip.Addr

	link netlink.Link
}

// Connect gives the namespace one link, to the caller's, and routes all over it.
func (n *Namespace) Connect() (*Veth, error) {
	net, link, err := n.addVeth()
	if err != nil {
		return nil, err
	}
	v := &Veth{Name: net.name(), Gateway: net.addr4(gatewayEnd).Addr(), link: link}
	if err := n.configure(net); err != nil {
		return nil, errors.Join(err, v.Remove())
	}
	return v, nil
}

// Remove deletes the link.
func (v *Veth) Remove() error {
	if err := netlink.LinkDel(v.link); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("removing %s: %w", v.Name, err)
	}
	return nil
}

func (n *Namespace) addVeth() (subnet, netlink.Link, error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return subnet{}, nil, fmt.Errorf("listing routes: %w", err)
	}
	for _, pool := range pools {
		for range 64 {
			// At random, so that a new sandbox is unlikely to meet connection
			// tracking entries of the last one.
			net := subnet{pool, rand.IntN(subnetsInPool)}
			if net.taken(routes) {
				continue
			}
			attrs := netlink.NewLinkAttrs()
			// udev would replace a random hardware address while the link is in use.
			attrs.Name, attrs.HardwareAddr = net.name(), []byte{0x02, 'o', 'l', 'a', byte(net.index >> 8), byte(net.index)}
			link := netlink.NewVeth(attrs)
			link.PeerName, link.PeerNamespace = innerName, netlink.NsFd(n.file.Fd())
			switch err := netlink.LinkAdd(link); {
			case err == nil:
				return net, link, nil
			case errors.Is(err, unix.EOPNOTSUPP):
				return subnet{}, nil, errors.New("this kernel cannot make veth links; load the module with: modprobe veth")
			case !errors.Is(err, unix.EEXIST):
				return subnet{}, nil, fmt.Errorf("making the sandbox's link: %w", err)
			}
		}
	}
	return subnet{}, nil, fmt.Errorf("no addresses are free for the sandbox's link: this host has routes into all of %v", pools)
}

func (n *Namespace) configure(net subnet) error {
	ipv6 := hasIPv6(net.name())
	if _, err := configureEnd(net.name(), net, gatewayEnd, ipv6); err != nil {
		return err
	}
	err := n.Enter(func() error {
		if _, err := raise("lo"); err != nil {
			return err
		}
		ipv6 = ipv6 && hasIPv6(innerName)
		link, err := configureEnd(innerName, net, sandboxEnd, ipv6)
		if err != nil {
			return err
		}
		gateways := []netip.Addr{net.addr4(gatewayEnd).Addr()}
		if ipv6 {
			gateways = append(gateways, net.addr6(gatewayEnd).Addr())
		}
		for _, gateway := range gateways {
			route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: everywhere(gateway), Gw: gateway.AsSlice()}
			if err := addRoute(route); err != nil {
				return err
			}
		}
		return settle(innerName)
	})
	if err != nil {
		return err
	}
	return settle(net.name())
}

func configureEnd(name string, net subnet, end byte, ipv6 bool) (netlink.Link, error) {
	prefixes := []netip.Prefix{net.addr4(end)}
	if ipv6 {
		// Without a link-local address that is usable at once, neighbour
		// discovery for forwarded packets stalls for the first seconds.
		local := netip.AddrFrom16([16]byte{0xfe, 0x80, 15: end})
		prefixes = append(prefixes, net.addr6(end), netip.PrefixFrom(local, 64))
		suggest("ipv6/conf/"+name+"/addr_gen_mode", "1")
		suggest("ipv6/conf/"+name+"/accept_ra", "0")
	}
	link, err := raise(name)
	if err != nil {
		return nil, err
	}
	for _, prefix := range prefixes {
		if err := addAddress(link, prefix); err != nil {
			return nil, err
		}
	}
	return link, nil
}

// settle makes the kernel act on the link's new carrier now. It does so when
// asked about the link, and otherwise up to a second later.
func settle(name string) error {
	_, err := netlink.LinkByName(name)
	return err
}
