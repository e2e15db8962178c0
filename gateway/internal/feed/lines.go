package feed

import (
	"bytes"
	"context"
	"encoding/json"
	"io"

	"github.com/outlatch/outlatch/gateway/api"
)

// Lines returns a Sink that writes each record as a line of JSON.
func Lines(w io.Writer) Sink {
	return func(ctx context.Context, batch []api.Record) error {
		var lines bytes.Buffer
		encoder := json.NewEncoder(&lines)
		for _, record := range batch {
			if err := encoder.Encode(record); err != nil {
				return &Rejection{Records: len(batch), Reason: err.Error()}
			}
		}
		// A write to a pipe that nobody reads cannot be interrupted, and must
		// not keep the gateway from stopping.
		done := make(chan error, 1)
		go func() {
			_, err := lines.WriteTo(w)
			done <- err
		}()
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
