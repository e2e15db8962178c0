package demo

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"runtime"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const linkName = "eth0"

// inWorld makes the world's namespace and its link to ours, and runs f there.
func inWorld(f func() error) error {
	if links, err := net.Interfaces(); err != nil {
		return err
	} else if slices.ContainsFunc(links, func(l net.Interface) bool { return l.Flags&net.FlagUp != 0 }) {
		return errors.New("the demo's world can be built only in an empty network namespace")
	}
	home, err := os.Open("/proc/self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()

	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("making a network namespace: %w", err)
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name = linkName
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = linkName, netlink.NsFd(home.Fd())
	if err = netlink.LinkAdd(veth); err != nil {
		err = fmt.Errorf("making a veth link: %w; load the module with: sudo modprobe veth", err)
	} else if err = raise(linkName, append(slices.Collect(maps.Values(zone)), Resolver)...); err == nil {
		err = f()
	}
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("leaving the world's namespace: %w", err) // and the thread stays locked
	}
	runtime.UnlockOSThread()
	if err != nil {
		return err
	}
	return errors.Join(raise("lo"), raise(linkName, hostAddr))
}

func raise(name string, addrs ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(addr), Mask: net.CIDRMask(24, 32)}}); err != nil {
			return err
		}
	}
	return netlink.LinkSetUp(link)
}
