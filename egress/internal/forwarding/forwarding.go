// Package forwarding turns IP forwarding on and off with as few side effects as Linux allows.
//
// The host-wide switches reset other settings, and the IPv6 one makes the host
// ignore router advertisements and forget its default route. So forwarding is
// turned on for each interface where the kernel can do that.
package forwarding

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
)

const root = "/proc/sys/net"

// A Switch lets the packets of one family that arrive on one interface be forwarded.
type Switch struct {
	IPv6 bool
	// Interface is an index, since a name can be reused. Zero means all of them:
	// before Linux 6.17, IPv6 has no other switch.
	Interface int
}

const switchFormat = "outlatch turned on IPv%d forwarding for interface %d"

// String returns the sentence that [ParseSwitch] reads.
func (s Switch) String() string {
	if s.IPv6 {
		return fmt.Sprintf(switchFormat, 6, s.Interface)
	}
	return fmt.Sprintf(switchFormat, 4, s.Interface)
}

// ParseSwitch is the inverse of [Switch.String].
func ParseSwitch(text string) (Switch, bool) {
	var version, index int
	_, err := fmt.Sscanf(text, switchFormat, &version, &index)
	return Switch{IPv6: version == 6, Interface: index}, err == nil
}

func path(ipv6 bool, iface, name string) string {
	if ipv6 {
		return filepath.Join(root, "ipv6/conf", iface, name)
	}
	return filepath.Join(root, "ipv4/conf", iface, name)
}

// read returns "" for a setting that does not exist.
func read(path string) string {
	b, _ := os.ReadFile(path)
	return strings.TrimSpace(string(b))
}

func write(path, value string) error {
	if old := read(path); old == value || old == "" {
		return nil
	}
	if err := os.WriteFile(path, []byte(value), 0); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func hostWide(ipv6 bool) string { return path(ipv6, "all", "forwarding") }

func perInterface(ipv6 bool, iface string) string {
	if ipv6 {
		return path(true, iface, "force_forwarding")
	}
	return path(false, iface, "forwarding")
}

// Off returns the switches of a family that must be turned on. Replies may
// arrive on any interface. It fails if there are some and it could not write them.
func Off(ipv6 bool) ([]Switch, error) {
	if read(hostWide(ipv6)) != "0" {
		return nil, nil
	}
	var off []Switch
	if read(perInterface(ipv6, "all")) == "" {
		off = []Switch{{IPv6: ipv6}}
	} else {
		interfaces, err := net.Interfaces()
		if err != nil {
			return nil, err
		}
		for _, iface := range interfaces {
			if iface.Flags&net.FlagLoopback == 0 && read(perInterface(ipv6, iface.Name)) == "0" {
				off = append(off, Switch{ipv6, iface.Index})
			}
		}
	}
	if len(off) == 0 {
		return nil, nil
	}
	f, err := os.OpenFile(hostWide(ipv6), os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	return off, f.Close()
}

// Ours reports whether a switch that we turned on is still ours to guard and
// turn off: its interface exists, and nobody has since made the host a router.
func (s Switch) Ours() bool {
	if s.Interface == 0 {
		return true
	}
	_, err := net.InterfaceByIndex(s.Interface)
	return err == nil && read(hostWide(s.IPv6)) == "0"
}

// Set turns the switch on or off.
func (s Switch) Set(on bool) error {
	value := "0"
	if on {
		value = "1"
	}
	if s.Interface == 0 {
		return setAllIPv6(value)
	}
	iface, err := net.InterfaceByIndex(s.Interface)
	if err != nil {
		return nil // it is gone, and its switch with it
	}
	return write(perInterface(s.IPv6, iface.Name), value)
}

// setAllIPv6 changes the host-wide switch alone. The kernel copies it to each
// interface's "forwarding", which chooses between a host's and a router's
// behaviour, so those are put back. Meanwhile accept_ra=2 saves learned routes.
func setAllIPv6(value string) error {
	entries, err := os.ReadDir(path(true, "", ""))
	if err != nil {
		return err
	}
	var roles, adverts [][2]string
	for _, entry := range entries {
		if entry.Name() == "all" {
			continue
		}
		role, advert := path(true, entry.Name(), "forwarding"), path(true, entry.Name(), "accept_ra")
		roles = append(roles, [2]string{role, read(role)})
		if read(advert) == "1" {
			adverts = append(adverts, [2]string{advert, "1"})
			err = errors.Join(err, write(advert, "2"))
		}
	}
	err = errors.Join(err, write(hostWide(true), value))
	for _, setting := range append(roles, adverts...) {
		err = errors.Join(err, write(setting[0], setting[1]))
	}
	return err
}
