package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	socket = Dir + "/link.sock"
	// peer is the workload's end until the holder renames it.
	peer = "sandbox0peer"
)

// Create makes the pair. Both ends stay in this namespace, so nothing can use it yet.
func Create() error {
	Remove()
	attrs := netlink.NewLinkAttrs()
	attrs.Name = Interface
	// With the way out's MTU, direct flows need no path discovery to get past us.
	if out, err := netlink.LinkByName("eth0"); err == nil {
		attrs.MTU = out.Attrs().MTU
	}
	veth := netlink.NewVeth(attrs)
	veth.PeerName = peer
	if err := netlink.LinkAdd(veth); errors.Is(err, os.ErrPermission) {
		return errors.New("cannot make the sandbox's link: the gateway's container needs the capability NET_ADMIN and the user root")
	} else if err != nil {
		return fmt.Errorf("making the sandbox's link: %w", err)
	}
	_, err := raise(veth, Gateway4, Gateway6)
	return err
}

// Remove deletes the pair, if there is one.
func Remove() {
	if link, err := netlink.LinkByName(Interface); err == nil {
		_ = netlink.LinkDel(link)
	}
}

// raise gives link its addresses and brings it up. IPv6 may be turned off.
func raise(link netlink.Link, addr4, addr6 netip.Prefix) (ipv6 bool, err error) {
	add := func(p netip.Prefix) error {
		ipnet := &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
		return netlink.AddrAdd(link, &netlink.Addr{IPNet: ipnet, Flags: unix.IFA_F_NODAD})
	}
	if err := errors.Join(add(addr4), netlink.LinkSetUp(link)); err != nil {
		return false, fmt.Errorf("setting up %s: %w", link.Attrs().Name, err)
	}
	return add(addr6) == nil, nil
}

// Serve gives the link to the holder that asked last, until ctx ends. Call it
// only once the gateway enforces on Interface.
func Serve(ctx context.Context, offer Offer) error {
	_ = os.Remove(socket)
	ln, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return fmt.Errorf("%w; mount one volume at %s in both the gateway and the link container", err, Dir)
	}
	defer ln.Close()
	defer context.AfterFunc(ctx, func() { ln.Close() })()
	// The volume is the access control: the two run as different users.
	if err := os.Chmod(socket, 0o666); err != nil {
		return err
	}
	// The holder's connection stays open, so that it learns when we are gone.
	var holder *net.UnixConn
	hangUp := func() {
		if holder != nil {
			holder.Close()
		}
	}
	defer hangUp()
	for {
		conn, err := ln.AcceptUnix()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		namespace, err := receiveNamespace(conn)
		if err != nil {
			// A holder that died while asking.
			conn.Close()
			continue
		}
		hangUp()
		holder = conn
		err = movePeer(namespace)
		unix.Close(namespace)
		if err != nil {
			return fmt.Errorf("moving the link into the sandbox: %w", err)
		}
		_ = json.NewEncoder(conn).Encode(offer)
	}
}

func movePeer(namespace int) error {
	if _, err := netlink.LinkByName(peer); err != nil {
		// An earlier holder has it.
		if err := Create(); err != nil {
			return err
		}
	}
	link, err := netlink.LinkByName(peer)
	if err != nil {
		return err
	}
	return netlink.LinkSetNsFd(link, namespace)
}

func receiveNamespace(conn *net.UnixConn) (int, error) {
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) == 0 {
		return 0, errors.New("no descriptor came")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) == 0 {
		return 0, errors.New("no descriptor came")
	}
	return fds[0], nil
}
