package mcpserver

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const script = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"sh","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"exec","arguments":{"command":"work"}}}
`

func working(d time.Duration) Config {
	return Config{Exec: func(ctx context.Context, _ string, output io.Writer) (int, error) {
		select {
		case <-time.After(d):
			_, err := io.WriteString(output, "finished")
			return 0, err
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}}
}

func TestPipedRequestsAreAnsweredWithinALimit(t *testing.T) {
	for work, answered := range map[time.Duration]bool{time.Second: true, time.Minute: false} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			start := time.Now()
			_ = Serve(t.Context(), strings.NewReader(script), &out, working(work))
			if strings.Contains(out.String(), "finished") != answered || time.Since(start) != min(work, lastCalls) {
				t.Errorf("work of %s ended after %s with: %.200s", work, time.Since(start), &out)
			}
		})
	}
}

func TestStoppingEndsTheCallsInProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		silence, hangUp := io.Pipe()
		defer hangUp.Close()
		start := time.Now()
		err := Serve(ctx, io.MultiReader(strings.NewReader(script), silence), io.Discard, working(time.Minute))
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != time.Second {
			t.Errorf("ended after %s with %v", time.Since(start), err)
		}
	})
}
