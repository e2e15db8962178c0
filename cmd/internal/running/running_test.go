package running

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/outlatch/outlatch/sandbox"
)

func newRegistry(t *testing.T) Registry {
	dir, err := os.MkdirTemp("", "r") // short enough for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	if runtime.GOOS == "linux" {
		return Registry(filepath.Join(dir, strings.Repeat("long", 30)))
	}
	return Registry(dir)
}

func TestANameHasOneHolder(t *testing.T) {
	r := newRegistry(t)
	var holders, granted atomic.Int32
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 25 {
				claim, err := r.Claim(Entry{Name: "box"}, 0)
				if errors.Is(err, ErrTaken) {
					continue
				} else if err != nil {
					t.Error(err)
					return
				}
				granted.Add(1)
				if entries, err := r.List(); holders.Add(1) != 1 || len(entries) != 1 {
					t.Errorf("%d holders; the list is %v, %v", holders.Load(), entries, err)
				}
				holders.Add(-1)
				if err := claim.Release(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if granted.Load() == 0 {
		t.Error("nobody got the name")
	}
}

func TestOnlyAContainerIsListedAfterACrash(t *testing.T) {
	r := newRegistry(t)
	for _, e := range []Entry{{Name: "native"}, {Name: "container", Image: "scanner"}} {
		claim, err := r.Claim(e, 0)
		if err != nil {
			t.Fatal(err)
		}
		claim.listener.Close()
		claim.lock.Close()
	}
	entries, err := r.List()
	if err != nil || len(entries) != 1 || entries[0].Name != "container" || entries[0].State != Dead {
		t.Fatalf("got %+v, %v", entries, err)
	}
	// The entry's PID is this test's own, as a reused one might be anybody's.
	if err := errors.Join(r.Remote(entries[0]).Kill(t.Context()), r.Forget("container")); err != nil {
		t.Fatal(err)
	}
	if entries, _ := r.List(); len(entries) > 0 {
		t.Errorf("still listed: %+v", entries)
	}
}

type runnerFunc func(context.Context, sandbox.Command) (int, error)

func (f runnerFunc) Run(ctx context.Context, cmd sandbox.Command) (int, error) { return f(ctx, cmd) }

func serve(t *testing.T, runner runnerFunc) Remote {
	r := newRegistry(t)
	claim, err := r.Claim(Entry{Name: "box"}, 0)
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	wg.Go(func() { claim.Serve(t.Context(), runner, func(time.Duration) {}) })
	t.Cleanup(func() {
		wg.Wait()
		_ = claim.Release()
	})
	return r.Remote(claim.Entry())
}

func TestSignalsAndSizesPassInputThatIsNotRead(t *testing.T) {
	input := bytes.Repeat([]byte("0123456789"), 500_000)
	remote := serve(t, func(_ context.Context, cmd sandbox.Command) (int, error) {
		_, _ = io.CopyN(cmd.Stdout, cmd.Stdin, 1)
		var sig os.Signal
		var size sandbox.Size
		for sig == nil || size.Rows == 0 {
			select {
			case sig = <-cmd.Signals:
			case size = <-cmd.Terminal.Resize:
			}
		}
		_, err := io.Copy(cmd.Stdout, cmd.Stdin)
		return int(sig.(syscall.Signal)) + int(size.Rows), err
	})
	signals, resize := make(chan os.Signal, 1), make(chan sandbox.Size, 1)
	var output bytes.Buffer
	status, err := remote.Run(t.Context(), sandbox.Command{
		Stdin: bytes.NewReader(input), Signals: signals, Terminal: &sandbox.Terminal{Resize: resize},
		Stdout: frames(func(p []byte) error {
			if output.Len() == 0 {
				signals <- syscall.SIGTERM
				resize <- sandbox.Size{Rows: 100}
			}
			output.Write(p)
			return nil
		}),
	})
	if status != 115 || err != nil || !bytes.Equal(output.Bytes(), input) {
		t.Errorf("got status %d, %v and %d of %d bytes", status, err, output.Len(), len(input))
	}
}

func TestACommandEndsWithItsCaller(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	remote := serve(t, func(ctx context.Context, _ sandbox.Command) (int, error) {
		cancel()
		<-ctx.Done()
		close(ended)
		return 0, nil
	})
	if _, err := remote.Run(ctx, sandbox.Command{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	<-ended
}
