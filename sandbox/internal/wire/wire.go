// Package wire joins a container that has no network to a gateway's container
// with a veth pair.
//
// A holder keeps the workload's network namespace. It hands a descriptor of
// that namespace to the gateway over a socket in a volume that only the two
// share, and the gateway moves one end of the pair there. Each needs NET_ADMIN
// in its own namespace and nothing else: no privileged helper, no bridge, and
// none of the engine's DNS.
package wire

import "net/netip"

const (
	// Dir is where both containers mount the volume for the socket.
	Dir = "/run/outlatch"
	// Interface is the gateway's end of the link.
	Interface = "sandbox0"
)

// Every gateway has a namespace of its own, so all can use the same addresses.
var (
	Gateway4  = netip.MustParsePrefix("10.213.255.253/30")
	Workload4 = netip.MustParsePrefix("10.213.255.254/30")
	Gateway6  = netip.MustParsePrefix("fd6f:7574:6c61:ffff::1/64")
	Workload6 = netip.MustParsePrefix("fd6f:7574:6c61:ffff::2/64")
)

// An Offer is what the gateway tells the holder along with the link.
type Offer struct {
	CA  []byte
	Env []string
	// Ports of the gateway are to appear on the workload's loopback.
	Ports []uint16
}
