package feed

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outlatch/outlatch/gateway/api"
)

// stopped is a store that holds records 1 to last and will get no more.
type stopped struct{ last, cursor int64 }

func (s *stopped) Watch(_ context.Context, w api.Watch) (iter.Seq2[api.Record, error], error) {
	return func(yield func(api.Record, error) bool) {
		for seq := w.Since + 1; seq <= s.last && yield(api.Record{ID: seq, Seq: seq, Host: "a\n\x1b.test"}, nil); seq++ {
		}
	}, nil
}

func (s *stopped) Backlog(_ context.Context, w api.Watch) (int64, error) {
	return s.last - w.Since, nil
}

func (s *stopped) Put(_ context.Context, _ string, v any) error {
	s.cursor = v.(int64)
	return nil
}

func (s *stopped) Get(_ context.Context, _ string, v any) (bool, error) {
	*v.(*int64) = s.cursor
	return true, nil
}

func run(t *testing.T, store *stopped, limit time.Duration, sink Sink) (Stats, string) {
	t.Helper()
	var log bytes.Buffer
	f := &Feed{Name: "test", Source: store, Documents: store, Sink: sink, Logger: slog.New(slog.NewTextHandler(&log, nil))}
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	if err := f.Run(ctx); err != nil {
		t.Fatal(err)
	}
	return f.Stats(t.Context()), log.String()
}

func TestOutagesAndRestartsLoseAndRepeatNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &stopped{last: 3 * maxBatch}
		var next int64 = 1
		take := func(batch []api.Record) {
			for _, r := range batch {
				if r.ID != next {
					t.Fatalf("got record %d, want %d", r.ID, next)
				}
				next++
			}
		}
		stats, log := run(t, store, time.Minute, func(_ context.Context, batch []api.Record) error {
			if next > maxBatch {
				return errors.New("down")
			}
			take(batch)
			return nil
		})
		if stats.Backlog != 2*maxBatch || stats.Failures < 2 || strings.Count(log, "cannot export") != 1 || !strings.Contains(log, "records=1024") {
			t.Errorf("during the outage: %+v\n%s", stats, log)
		}

		back := time.Now().Add(time.Minute)
		stats, _ = run(t, store, time.Hour, func(_ context.Context, batch []api.Record) error {
			if time.Now().Before(back) {
				return &Busy{RetryAfter: time.Minute}
			}
			take(batch)
			return nil
		})
		if want := (Stats{Sent: 2 * maxBatch, Failures: 1}); stats != want {
			t.Errorf("after the restart: %+v, want %+v", stats, want)
		}
	})
}

func TestRejectedRecordsAreCountedAndPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stats, log := run(t, &stopped{last: 10}, time.Hour, func(context.Context, []api.Record) error {
			return &Rejection{Records: 3, Reason: "too old"}
		})
		if want := (Stats{Sent: 7, Rejected: 3}); stats != want || !strings.Contains(log, "too old") {
			t.Errorf("%+v, want %+v\n%s", stats, want, log)
		}
	})
}

func TestLinesKeepHostileTextOnOneLine(t *testing.T) {
	var out bytes.Buffer
	run(t, &stopped{last: 3}, time.Minute, Lines(&out))
	if text := out.String(); strings.Count(text, "\n") != 3 || strings.Contains(text, "\x1b") {
		t.Errorf("wrote %q", text)
	}
}

func TestAnUnreadPipeDoesNotHoldUpTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		defer r.Close()
		if stats, _ := run(t, &stopped{last: 3}, time.Second, Lines(w)); stats.Backlog != 3 {
			t.Errorf("%+v", stats)
		}
	})
}
