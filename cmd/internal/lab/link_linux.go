package lab

import (
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
)

// Attach returns a new computer whose only link leads to Host, where the link
// has the given name, as `serve --interface` expects. The first gets
// 10.77.1.2 and fd77:1::2, with Host at .1 and ::1; the second 10.77.2.2, and
// so on. Host neither forwards nor masquerades until something makes it.
func (l *Lab) Attach(name string) *Namespace {
	l.t.Helper()
	i := l.links.Add(1)
	n := l.NewNamespace()
	l.connect(l.Host, name, n, "eth0",
		netip.MustParseAddr(fmt.Sprintf("10.77.%d.1", i)), netip.MustParseAddr(fmt.Sprintf("fd77:%d::1", i)))
	return n
}

// connect makes router the default route of client, which takes the addresses
// that follow the router's.
func (l *Lab) connect(router *Namespace, routerLink string, client *Namespace, clientLink string, addr4, addr6 netip.Addr) {
	l.t.Helper()
	attrs := netlink.NewLinkAttrs()
	attrs.Name = routerLink
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = clientLink, netlink.NsFd(client.handle)
	l.check(router.netlink.LinkAdd(veth))
	near, far := router.link(routerLink), client.link(clientLink)
	l.check(router.netlink.LinkSetUp(near))
	l.check(client.netlink.LinkSetUp(far))
	// IPv6 ignores a link until the kernel has noticed its carrier.
	l.Eventually("the link to come up", func() bool {
		return router.hasLinkLocal(near) && client.hasLinkLocal(far)
	})
	for _, subnet := range []netip.Prefix{netip.PrefixFrom(addr4, 24), netip.PrefixFrom(addr6, 64)} {
		router.AddAddress(routerLink, subnet)
		client.AddAddress(clientLink, netip.PrefixFrom(subnet.Addr().Next(), subnet.Bits()))
		l.check(client.netlink.RouteAdd(&netlink.Route{LinkIndex: far.Attrs().Index, Gw: subnet.Addr().AsSlice()}))
	}
	client.Addr4, client.Addr6 = addr4.Next(), addr6.Next()
}

// AddAddress gives a link one more address.
func (n *Namespace) AddAddress(link string, p netip.Prefix) {
	n.lab.t.Helper()
	ipnet := &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
	n.lab.check(n.netlink.AddrReplace(n.link(link), &netlink.Addr{IPNet: ipnet, Flags: syscall.IFA_F_NODAD}))
	// The kernel adds an IPv6 address's local route a moment later.
	n.lab.Eventually(p.String()+" to be usable", func() bool {
		routes, err := n.netlink.RouteGet(ipnet.IP)
		return err == nil && len(routes) > 0 && routes[0].Type == syscall.RTN_LOCAL
	})
}

func (n *Namespace) hasLinkLocal(link netlink.Link) bool {
	addrs, err := n.netlink.AddrList(link, netlink.FAMILY_V6)
	return err == nil && len(addrs) > 0 && addrs[0].Flags&syscall.IFA_F_TENTATIVE == 0
}

func (n *Namespace) link(name string) netlink.Link {
	n.lab.t.Helper()
	link, err := n.netlink.LinkByName(name)
	n.lab.check(err)
	return link
}
