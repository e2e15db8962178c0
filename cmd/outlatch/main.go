// Outlatch is the one way out of a sandbox: an egress gateway that enforces a
// policy and records what passes. Run it without arguments for its commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/outlatch/outlatch/cmd/internal/cli"
	"github.com/outlatch/outlatch/sandbox"
)

func main() {
	sandbox.Init()
	keepHeapHeadroom()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := cli.Main(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}
