package cli

import (
	"bytes"
	"io"
	"log/slog"
	"os"

	"golang.org/x/term"

	"github.com/outlatch/outlatch/sandbox"
)

// interactive reports whether a command can have the user's terminal to itself.
func (a *app) interactive() bool {
	return isTerminal(a.stdin) && isTerminal(a.stdout) && inForeground(a.stdin.(*os.File))
}

// attach connects a command to our streams. With terminal, the user's terminal
// passes every key on, untouched, until release is called.
func (a *app) attach(args []string, terminal bool) (cmd sandbox.Command, release func(), err error) {
	cmd = sandbox.Command{Args: args, Stdin: a.stdin, Stdout: a.stdout, Stderr: a.stderr}
	if !terminal {
		return cmd, func() {}, nil
	}
	keyboard, screen := int(a.stdin.(*os.File).Fd()), int(a.stdout.(*os.File).Fd())
	size := func() sandbox.Size {
		columns, rows, _ := term.GetSize(screen)
		return sandbox.Size{Rows: uint16(rows), Columns: uint16(columns)}
	}
	cooked, err := term.MakeRaw(keyboard)
	if err != nil {
		return cmd, nil, err
	}
	resized, stopWatching := watchSize()
	resize, released := make(chan sandbox.Size), make(chan struct{})
	cmd.Terminal = &sandbox.Terminal{Size: size(), Resize: resize}
	if isTerminal(a.stderr) {
		cmd.Stderr = nil
	}
	go func() {
		for told := cmd.Terminal.Size; ; {
			var tell chan<- sandbox.Size
			now := size()
			if now != told {
				tell = resize
			}
			select {
			case tell <- now:
				told = now
			case <-resized:
			case <-released:
				return
			}
		}
	}()
	return cmd, func() {
		close(released)
		stopWatching()
		_ = term.Restore(keyboard, cooked)
	}, nil
}

// logForRawTerminal keeps log lines straight on a terminal that no longer
// returns to the margin by itself.
func (a *app) logForRawTerminal() {
	if isTerminal(a.stderr) {
		a.log = slog.New(newLogHandler(crlfWriter{a.stderr}, &a.level))
	}
}

type crlfWriter struct{ io.Writer }

func (w crlfWriter) Write(p []byte) (int, error) {
	if _, err := w.Writer.Write(bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n"))); err != nil {
		return 0, err
	}
	return len(p), nil
}
