package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Hold gets this namespace its link, and a new one whenever the gateway
// restarts, until ctx ends. Each time it calls offered before the link
// carries anything, and linked after.
func Hold(ctx context.Context, offered func(Offer) error, linked func()) error {
	if err := checkSealed(); err != nil {
		return err
	}
	if err := nameOurselves(); err != nil {
		return err
	}
	for {
		if err := holdOnce(ctx, offered, linked); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Linked reports whether this namespace has a route through a gateway.
func Linked() bool {
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_V4)
	return slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Gw.Equal(Gateway4.Addr().AsSlice()) })
}

// checkSealed refuses a namespace that has another way out.
func checkSealed() error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	for _, link := range links {
		// Tunnel modules put a dormant device in every namespace.
		if a := link.Attrs(); a.Flags&net.FlagUp != 0 && a.Flags&net.FlagLoopback == 0 {
			return fmt.Errorf("this container has a network of its own (%s), which would lead around the gateway; set network_mode: none", a.Name)
		}
	}
	return nil
}

// nameOurselves saves sudo and others from asking the gateway for the host name.
func nameOurselves() error {
	name, err := os.Hostname()
	if err != nil {
		return err
	}
	hosts, err := os.ReadFile("/etc/hosts")
	line := []byte("127.0.1.1\t" + name + "\n")
	if err != nil || bytes.Contains(hosts, line) {
		return err
	}
	return os.WriteFile("/etc/hosts", append(hosts, line...), 0o644)
}

// holdOnce returns nil when there is no gateway, yet or any more.
func holdOnce(ctx context.Context, offered func(Offer) error, linked func()) error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	namespace, err := os.Open("/proc/self/ns/net")
	if err != nil {
		return err
	}
	defer namespace.Close()
	unlink()
	defer unlink()
	var offer Offer
	if _, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(int(namespace.Fd())), nil); err != nil || json.NewDecoder(conn).Decode(&offer) != nil {
		return nil
	}
	if err := offered(offer); err != nil {
		return err
	}
	switch err := configure(); {
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%w; the link container needs the capability NET_ADMIN and the user root", err)
	case err != nil && len(ourLinks()) == 0:
		return nil // The gateway died, and took the link with it.
	case err != nil:
		return err
	}
	linked()
	_, _ = io.Copy(io.Discard, conn)
	return nil
}

func ourLinks() (links []netlink.Link) {
	for _, name := range []string{"eth0", peer} {
		if link, err := netlink.LinkByName(name); err == nil {
			links = append(links, link)
		}
	}
	return links
}

func unlink() {
	for _, link := range ourLinks() {
		_ = netlink.LinkDel(link)
	}
}

func configure() error {
	// The engine gives this very file to every container that shares our network.
	if err := os.WriteFile("/etc/resolv.conf", []byte("nameserver "+Gateway4.Addr().String()+"\n"), 0o644); err != nil {
		return err
	}
	link, err := netlink.LinkByName(peer)
	if err != nil {
		return err
	}
	if err := netlink.LinkSetName(link, "eth0"); err != nil {
		return fmt.Errorf("naming the link: %w", err)
	}
	ipv6, err := raise(link, Workload4, Workload6)
	if err != nil {
		return err
	}
	if err := checkDNS(); err != nil {
		return fmt.Errorf("the sandbox could not resolve names, as the gateway's DNS does not answer on the link: %w", err)
	}
	route := func(gateway net.IP) error {
		return netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway})
	}
	if ipv6 {
		if err := route(Gateway6.Addr().AsSlice()); err != nil {
			return fmt.Errorf("adding the IPv6 route: %w", err)
		}
	}
	// Last, since Linked looks for it.
	return route(Gateway4.Addr().AsSlice())
}

// checkDNS only connects, because a query would go on the sandbox's record.
func checkDNS() error {
	conn, err := net.DialTimeout("tcp", Gateway4.Addr().String()+":53", 30*time.Second)
	if err == nil {
		conn.Close()
	}
	return err
}
