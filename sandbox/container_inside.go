package sandbox

import (
	"context"
	"net/netip"
)

// helperCommand, as this program's first argument, makes [Init] take over.
const helperCommand = "outlatch-container-helper"

// An Attachment is a gateway's hold on a sandbox in another container.
type Attachment struct {
	Link Link
	// Address is the gateway's on that link, and Peer the sandbox's.
	Address, Peer netip.Addr
	// Settings are those of the [ContainerGateway], if there is one.
	Settings []byte
	// Ready gives the sandbox its link, the CA certificate and NAME=VALUE pairs,
	// and puts TCP ports of Address on its loopback. Call it once, when the
	// gateway enforces on Link.
	Ready func(ca []byte, env []string, ports []uint16)
}

// A GatewayFunc runs a gateway until ctx ends.
type GatewayFunc func(ctx context.Context, a Attachment) error
