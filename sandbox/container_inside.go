package sandbox

import "context"

// helperCommand, as this program's first argument, makes [Init] take over.
const helperCommand = "outlatch-container-helper"

// An Attachment is a gateway's hold on a sandbox in another container.
type Attachment struct {
	Link Link
	// Settings are those of the [ContainerGateway], if there is one.
	Settings []byte
	// Ready gives the sandbox its link, the CA certificate and NAME=VALUE pairs.
	// Call it once, when the gateway enforces on Link. [Container.Info] returns info.
	Ready func(ca []byte, env []string, info []byte)
}

// A GatewayFunc runs a gateway until ctx ends.
type GatewayFunc func(ctx context.Context, a Attachment) error
