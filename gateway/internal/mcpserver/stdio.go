package mcpserver

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// lastCalls is how long the calls in progress get once the input has ended.
const lastCalls = 30 * time.Second

// Serve talks to one client until its input or ctx ends.
func Serve(ctx context.Context, in io.Reader, out io.Writer, config Config) error {
	server := New(config)
	// The SDK waits for the calls in progress when ctx ends, and does not tell them.
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(call context.Context, method string, req mcp.Request) (mcp.Result, error) {
			call, cancel := context.WithCancel(call)
			defer cancel()
			defer context.AfterFunc(ctx, cancel)()
			return next(call, method, req)
		}
	})
	return server.Run(ctx, patientTransport{&mcp.IOTransport{Reader: io.NopCloser(in), Writer: unclosed{out}}})
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

// A patientTransport holds back the end of the input until what was asked has
// been answered, so that a script can pipe requests in. The SDK would drop them.
type patientTransport struct{ mcp.Transport }

func (t patientTransport) Connect(ctx context.Context) (mcp.Connection, error) {
	conn, err := t.Transport.Connect(ctx)
	return &patientConn{Connection: conn, stop: ctx.Done()}, err
}

type patientConn struct {
	mcp.Connection
	stop <-chan struct{}
	// asked maps the id of each unanswered call to a channel that its answer closes.
	asked sync.Map
}

func (c *patientConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := c.Connection.Read(ctx)
	if req, ok := message.(*jsonrpc.Request); ok && req.IsCall() {
		c.asked.Store(req.ID, make(chan struct{}))
	}
	if errors.Is(err, io.EOF) {
		limit := time.After(lastCalls)
		for _, answered := range c.asked.Range {
			select {
			case <-answered.(chan struct{}):
			case <-limit:
				return nil, err
			case <-c.stop:
			}
		}
	}
	return message, err
}

func (c *patientConn) Write(ctx context.Context, message jsonrpc.Message) error {
	err := c.Connection.Write(ctx, message)
	if resp, ok := message.(*jsonrpc.Response); ok {
		if answered, ok := c.asked.LoadAndDelete(resp.ID); ok {
			close(answered.(chan struct{}))
		}
	}
	return err
}
