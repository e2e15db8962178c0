package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// A Host is a name or an address in canonical form: lower-case ASCII labels
// with no final dot, or an address with no zone and no IPv4-in-IPv6 mapping.
// The same value serves the check and the dial, so the two cannot read
// different hosts. Hosts are comparable.
type Host struct {
	name string
	addr netip.Addr
}

// Underscores are not valid in host names, but they resolve and are in use.
var idnaProfile = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// ParseHost returns the canonical form of a host name or address, without a port.
// An IPv6 address may be in brackets.
func ParseHost(s string) (Host, error) {
	h, err := parseHost(s)
	if err != nil {
		return Host{}, fmt.Errorf("bad host %q: %w", s, err)
	}
	return h, nil
}

// HostOf returns the Host for an address.
func HostOf(addr netip.Addr) Host { return Host{addr: plain(addr)} }

func plain(addr netip.Addr) netip.Addr { return addr.WithZone("").Unmap() }

func parseHost(s string) (Host, error) {
	if strings.HasPrefix(s, "[") || strings.Contains(s, ":") {
		return parseIPv6(s)
	}
	if strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := idnaProfile.ToASCII(s)
		if err != nil || !utf8.ValidString(s) {
			return Host{}, errors.New("not a valid international name; try its xn-- form")
		}
		s = ascii
	}
	name := strings.ToLower(strings.TrimSuffix(s, "."))
	if err := checkLabels(name); err != nil {
		return Host{}, err
	}
	if !isNumber(name[strings.LastIndexByte(name, '.')+1:]) {
		return Host{name: name}, nil
	}
	// inet_aton reads 127.1, 0x7f000001 and 017700000001 as addresses, so none may pass as a name.
	addr, err := netip.ParseAddr(name)
	if err != nil {
		return Host{}, errors.New("write an IPv4 address as four decimal numbers from 0 to 255, as in 192.0.2.1")
	}
	return Host{addr: addr}, nil
}

func parseIPv6(s string) (Host, error) {
	if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		s = s[1 : len(s)-1]
	}
	addr, err := netip.ParseAddr(s)
	switch {
	case err != nil || !addr.Is6():
		return Host{}, errors.New("only an IPv6 address may hold colons or stand in brackets")
	case addr.Zone() != "":
		return Host{}, errors.New("an address may not name a zone")
	}
	return HostOf(addr), nil
}

func checkLabels(name string) error {
	switch {
	case name == "":
		return errors.New("the host is missing")
	case len(name) > 253:
		return errors.New("a name has at most 253 characters")
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 {
			return errors.New("each part of a name has 1 to 63 characters")
		}
		for _, c := range []byte(label) {
			if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				return fmt.Errorf("a name may not hold %q", c)
			}
		}
	}
	return nil
}

func isNumber(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.TrimLeft(hex, "0123456789abcdef") == ""
	}
	return isDigits(label)
}

func isDigits(s string) bool { return s != "" && strings.TrimLeft(s, "0123456789") == "" }

// Name returns the host's name, or "" if it is an address.
func (h Host) Name() string { return h.name }

// Addr returns the host's address, which is invalid if it is a name.
func (h Host) Addr() netip.Addr { return h.addr }

// IsValid reports whether h is not the zero Host.
func (h Host) IsValid() bool { return h != Host{} }

// String returns the name or the address, with no brackets.
func (h Host) String() string {
	if h.addr.IsValid() {
		return h.addr.String()
	}
	return h.name
}

// JoinPort returns host:port, with an IPv6 address in brackets.
func (h Host) JoinPort(port uint16) string {
	return net.JoinHostPort(h.String(), strconv.Itoa(int(port)))
}
