// Package feed sends finished records from the store to a sink, in order and at
// least once. The store is the queue, so traffic never waits for the sink, and
// an outage or a restart only delays records.
package feed

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outlatch/outlatch/gateway/api"
)

const (
	maxBatch   = 512
	linger     = 100 * time.Millisecond // how long a record waits for company
	saveEvery  = time.Second
	minBackoff = 250 * time.Millisecond
	maxBackoff = 30 * time.Second
)

// A Source yields records. Its Watch ends once the store has stopped and is drained.
type Source interface {
	Watch(context.Context, api.Watch) (iter.Seq2[api.Record, error], error)
	Backlog(context.Context, api.Watch) (int64, error)
}

// Documents keeps the feed's place across restarts.
type Documents interface {
	Put(ctx context.Context, key string, v any) error
	Get(ctx context.Context, key string, v any) (found bool, err error)
}

// A Sink delivers a batch. After an error it is given the same batch again,
// unless the error is a [*Rejection].
type Sink func(context.Context, []api.Record) error

// A Rejection says that a sink will never take some records of a batch, and has taken the rest.
type Rejection struct {
	Records int
	Reason  string
}

func (r *Rejection) Error() string { return r.Reason }

// Busy is a failure after which the sink wants to be left alone for a time.
type Busy struct {
	RetryAfter time.Duration
	Reason     string
}

func (b *Busy) Error() string { return b.Reason }

// A Feed joins a Source to a Sink.
type Feed struct {
	Name      string
	Source    Source
	Documents Documents
	Sink      Sink
	Logger    *slog.Logger

	cursor                   atomic.Int64
	sent, rejected, failures atomic.Uint64
}

// Stats is a feed's progress.
type Stats struct {
	Sent, Rejected, Failures uint64
	Backlog                  int64
}

// Stats returns the progress so far.
func (f *Feed) Stats(ctx context.Context) Stats {
	backlog, _ := f.Source.Backlog(ctx, f.rest())
	return Stats{f.sent.Load(), f.rejected.Load(), f.failures.Load(), backlog}
}

func (f *Feed) rest() api.Watch { return api.Watch{Since: f.cursor.Load(), Finished: true} }

func (f *Feed) key() string { return "feed/" + f.Name }

// Run sends records until the source ends or ctx is done. It says so if any are left.
func (f *Feed) Run(ctx context.Context) error {
	var saved int64
	if _, err := f.Documents.Get(ctx, f.key(), &saved); err != nil {
		return err
	}
	f.cursor.Store(saved)
	f.retry(ctx, func() error { return f.follow(ctx) })

	ctx = context.WithoutCancel(ctx)
	f.save(ctx)
	if left := f.Stats(ctx).Backlog; left > 0 {
		f.Logger.Warn("some records were not exported; they go first at the next start on this data folder", "sink", f.Name, "records", left)
	}
	return nil
}

func (f *Feed) follow(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	records, err := f.Source.Watch(ctx, f.rest())
	if err != nil {
		return err
	}
	queue := make(chan api.Record, maxBatch)
	var reader sync.WaitGroup
	reader.Go(func() {
		defer close(queue)
		for record, readErr := range records {
			if err = readErr; err != nil {
				return
			}
			select {
			case queue <- record:
			case <-ctx.Done():
				return
			}
		}
	})
	var saved time.Time
	for first := range queue {
		batch := gather(first, queue)
		if !f.retry(ctx, func() error { return f.deliver(ctx, batch) }) {
			break
		}
		f.cursor.Store(batch[len(batch)-1].Seq)
		if time.Since(saved) >= saveEvery {
			f.save(ctx)
			saved = time.Now()
		}
	}
	cancel()
	reader.Wait()
	return err
}

func gather(first api.Record, queue <-chan api.Record) []api.Record {
	batch := []api.Record{first}
	for enough := time.After(linger); len(batch) < maxBatch; {
		select {
		case record, open := <-queue:
			if !open {
				return batch
			}
			batch = append(batch, record)
		case <-enough:
			return batch
		}
	}
	return batch
}

func (f *Feed) deliver(ctx context.Context, batch []api.Record) error {
	err := f.Sink(ctx, batch)
	rejected := 0
	if rejection, ok := errors.AsType[*Rejection](err); ok {
		rejected = min(max(rejection.Records, 0), len(batch))
		if f.rejected.Add(uint64(rejected)) == uint64(rejected) {
			f.Logger.Warn("records were rejected; outlatch_export_rejected_total counts further ones", "sink", f.Name, "records", rejected, "reason", rejection.Reason)
		}
	} else if err != nil {
		return err
	}
	f.sent.Add(uint64(len(batch) - rejected))
	return nil
}

// retry calls try until it succeeds, and logs only the start and the end of an outage.
func (f *Feed) retry(ctx context.Context, try func() error) (succeeded bool) {
	for pause := minBackoff; ctx.Err() == nil; pause = min(2*pause, maxBackoff) {
		err := try()
		if err == nil {
			if pause > minBackoff {
				f.Logger.Info("records are being exported again", "sink", f.Name)
			}
			return true
		}
		if ctx.Err() != nil {
			break
		}
		f.failures.Add(1)
		if pause == minBackoff {
			f.Logger.Warn("cannot export records; they wait in the store", "sink", f.Name, "error", err)
		}
		wait := pause/2 + rand.N(pause/2) // Replicas should not return all at once.
		if busy, ok := errors.AsType[*Busy](err); ok {
			wait = max(wait, min(busy.RetryAfter, 10*maxBackoff))
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return false
}

// save may fail, as on a full disk: a stale place only sends records twice.
func (f *Feed) save(ctx context.Context) { _ = f.Documents.Put(ctx, f.key(), f.cursor.Load()) }
