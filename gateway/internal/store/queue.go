package store

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/mitm"
)

// The writer starts without delay at a batch of this many entries or bytes.
// Larger batches would save little, and keep a core from traffic for longer.
const (
	batchEntries = 512
	batchBytes   = 2 << 20
)

// An entry is a record waiting to be written.
type entry struct {
	*mitm.Exchange
	replay *replay
}

type replay struct {
	of int64
	id int64 // set once it is written
}

// A queue hands entries to the writer. Its bytes include the batch being written.
type queue struct {
	mu                sync.Mutex
	entries           []entry
	limit             int64
	waiting, inFlight int64         // bytes
	added, settled    uint64        // entries
	stopped           bool          // no more may be added
	ended             bool          // nothing more will be written
	progress          chan struct{} // closed and replaced when a batch is settled

	wake, hurry chan struct{}
}

func (q *queue) init(limit int64) {
	q.limit, q.progress = limit, make(chan struct{})
	q.wake, q.hurry = make(chan struct{}, 1), make(chan struct{}, 1)
}

// Add queues an exchange and takes ownership of it. It never blocks: as the
// queue fills, bodies are left out, and then whole records, which are counted.
func (s *Store) Add(x *mitm.Exchange) { s.add(entry{Exchange: x}) }

// AddEvent is [Store.Add] for traffic that has no messages.
func (s *Store) AddEvent(e egress.Event) { s.Add(&mitm.Exchange{Event: e}) }

// AddReplay records a replay of the record with id of, if any, and returns its own id.
func (s *Store) AddReplay(ctx context.Context, x *mitm.Exchange, of int64) (int64, error) {
	r := &replay{of: of}
	s.add(entry{x, r})
	if err := s.Sync(ctx); err != nil {
		return 0, err
	}
	if r.id == 0 {
		return 0, fmt.Errorf("it could not be written to %s", s.dir)
	}
	return r.id, nil
}

func (s *Store) add(e entry) {
	// A report that is open loses nothing: the last one says it all again.
	if cause := s.queue.push(e); cause != "" && !e.Open {
		s.losses.add(1, cause)
	}
}

// push returns why the entry was refused, if it was.
func (q *queue) push(e entry) (cause string) {
	size := weigh(e.Exchange)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return causeStopped
	}
	held := q.waiting + q.inFlight
	if held > 0 && held+size > q.limit*3/4 {
		e.Exchange = withoutBodies(e.Exchange, "the record queue was full")
		limit := q.limit
		if e.Key == 0 || e.Open { // the last of the room is for reports that close a record
			limit -= limit / 16
		}
		if size = weigh(e.Exchange); held+size > limit {
			return causeQueue
		}
	}
	q.entries = append(q.entries, e)
	q.added++
	q.waiting += size
	if len(q.entries) == 1 {
		signal(q.wake)
	}
	if len(q.entries) >= batchEntries || q.waiting >= min(batchBytes, q.limit/8) {
		signal(q.hurry)
	}
	return ""
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// weigh estimates the memory that an exchange holds.
func weigh(x *mitm.Exchange) int64 {
	n := 600 + len(x.Path) + len(x.Query) + len(x.PortRanges) + 2*len(x.OpenPorts) + 64*len(x.Answers) +
		len(x.Request.Head) + len(x.Request.Body) + len(x.Response.Head) + len(x.Response.Body)
	for _, m := range x.WebSocket {
		n += 80 + len(m.Data)
	}
	return int64(n)
}

// withoutBodies returns the exchange with only its heads, marked as cut.
func withoutBodies(x *mitm.Exchange, why string) *mitm.Exchange {
	if len(x.Request.Body)+len(x.Response.Body)+len(x.WebSocket) == 0 {
		return x
	}
	bare := *x
	for _, m := range []*mitm.Message{&bare.Request, &bare.Response} {
		// The head may share its array with the body.
		m.Head, m.Body, m.Cut = bytes.Clone(m.Head), nil, m.Cut || len(m.Body) > 0
	}
	bare.WebSocket, bare.Response.Cut = nil, bare.Response.Cut || len(x.WebSocket) > 0
	bare.Notes = append(slices.Clip(x.Notes), "the bodies were not kept: "+why)
	return &bare
}

// take swaps the waiting entries for an empty slice. Once they are dealt with,
// the caller passes the mark to settle.
func (q *queue) take(empty []entry) (entries []entry, mark uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case <-q.hurry:
	default:
	}
	entries, q.entries = q.entries, empty
	q.inFlight, q.waiting = q.waiting, 0
	return entries, q.added
}

func (q *queue) settle(mark uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.settled, q.inFlight = mark, 0
	close(q.progress)
	q.progress = make(chan struct{})
}

func (q *queue) stop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
}

// end releases all who wait for the writer, and returns what it left unwritten.
func (q *queue) end() []entry {
	q.stop()
	unwritten, mark := q.take(nil)
	q.mu.Lock()
	q.ended = true
	q.mu.Unlock()
	q.settle(mark)
	return unwritten
}

func (q *queue) size() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting + q.inFlight
}

// Sync waits until all that was added before it is written or counted as lost.
func (s *Store) Sync(ctx context.Context) error {
	q := &s.queue
	q.mu.Lock()
	for mark := q.added; q.settled < mark; q.mu.Lock() {
		progress := q.progress
		signal(q.hurry)
		q.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	q.mu.Unlock()
	return nil
}

// Changed returns a channel that is closed after the next write, or nil if
// there will be none.
func (s *Store) Changed() <-chan struct{} {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	if s.queue.ended {
		return nil
	}
	return s.queue.progress
}

// countFinal counts the entries that no later report would replace.
func countFinal(entries []entry) (n uint64) {
	for _, e := range entries {
		if !e.Open {
			n++
		}
	}
	return n
}
