package gateway

import (
	"context"
	"io"

	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/gateway/internal/mcpserver"
)

// MCPOptions say what the agent tools act on and how far they may go.
type MCPOptions struct {
	// Connect is called for each tool call, so that the tools outlive any one gateway.
	Connect func() (*api.Client, io.Closer, error)
	// EditPolicy lets the agent add and remove rules, and not only propose them.
	EditPolicy bool
	// Exec runs a shell command in the sandbox and returns its exit status. It
	// must end the command when ctx ends. Without it there is no exec tool.
	Exec    func(ctx context.Context, command string, output io.Writer) (int, error)
	Version string
}

// ServeMCP serves the agent tools to one client, until its input or ctx ends.
func ServeMCP(ctx context.Context, in io.Reader, out io.Writer, o MCPOptions) error {
	return mcpserver.Serve(ctx, in, out, mcpserver.Config(o))
}
