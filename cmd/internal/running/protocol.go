package running

import (
	"encoding/gob"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/outlatch/outlatch/sandbox"
)

// A connection carries one request, and for a command then frames both ways.
// They are in gob, which keeps arguments that are not UTF-8.
type request struct {
	Stop  bool
	Grace time.Duration

	Args, Env []string
	Dir       string
	HasStdin  bool
	HasStderr bool
	Terminal  *sandbox.Size
}

type input struct {
	// Stdin is sent only after the last was Consumed, so that a command which
	// does not read cannot hold up a signal.
	Stdin  []byte
	EOF    bool
	Signal syscall.Signal
	Resize *sandbox.Size
}

type output struct {
	Stdout, Stderr []byte
	Consumed       bool

	Ended   bool
	Status  int
	Failure string
}

type wire struct {
	net.Conn
	*gob.Decoder
	mu      sync.Mutex
	encoder *gob.Encoder
}

func newWire(conn net.Conn) *wire {
	return &wire{Conn: conn, Decoder: gob.NewDecoder(conn), encoder: gob.NewEncoder(conn)}
}

func (w *wire) send(frame any) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.encoder.Encode(frame)
}
