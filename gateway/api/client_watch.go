package api

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
)

// Watch yields records as they are made or changed. It ends without an error
// only when no more can come. After an error, watch again with the Seq of the
// last record as Since, and nothing is missed.
func (c *Client) Watch(ctx context.Context, w Watch) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		resp, err := c.open(ctx, http.MethodGet, w.and(params{"since": w.Since, "finished": w.Finished}).on("/traffic/events"), nil)
		if err == nil {
			defer resp.Body.Close()
			err = readEvents(resp.Body, func(r Record) bool { return yield(r, nil) })
		}
		if err != nil {
			yield(Record{}, cmp.Or(ctx.Err(), err))
		}
	}
}

// readEvents relies on the gateway writing each event's data on one line.
func readEvents(stream io.Reader, each func(Record) bool) error {
	var event string
	for lines := bufio.NewReader(stream); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return fmt.Errorf("the gateway's event stream was cut: %w", err)
		}
		field, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte(": "))
		switch {
		case string(field) == "event":
			event = string(value)
		case string(field) != "data":
		case event == "end":
			return nil
		case event == "error":
			var failure Error
			return cmp.Or(json.Unmarshal(value, &failure), error(&failure))
		case event == "record":
			var r Record
			if err := json.Unmarshal(value, &r); err != nil || !each(r) {
				return err
			}
		}
	}
}
