package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	defaultExecSeconds = 120
	maxExecSeconds     = 3600

	// keptOutput is how much is kept of each end of a command's output.
	keptOutput = 4 << 20
)

type execArgs struct {
	Command string `json:"command" jsonschema:"Run with sh -c"`
	Timeout int    `json:"timeout_seconds,omitempty" jsonschema:"120 unless given; at most 3600"`
}

func (s *server) exec(ctx context.Context, in execArgs) (object, error) {
	if in.Timeout < 0 || in.Timeout > maxExecSeconds {
		return nil, fmt.Errorf("timeout_seconds must be from 1 to %d", maxExecSeconds)
	}
	limit := time.Duration(cmp.Or(in.Timeout, defaultExecSeconds)) * time.Second
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var output ends
	status, err := s.Exec(ctx, in.Command, &output)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the command was stopped after %s: raise timeout_seconds, or run it in the background", limit)
	}
	result := object{"exit_code": status}
	if err != nil {
		result = failure(err)
	}
	result["output"] = output.String()
	return result, nil
}

// ends keeps the start and the end of what is written to it, in bounded memory.
type ends struct {
	mu         sync.Mutex
	head, tail []byte
	total      int64
}

func (e *ends) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.total += int64(len(p))
	n := min(len(p), keptOutput-len(e.head))
	e.head, e.tail = append(e.head, p[:n]...), append(e.tail, p[n:]...)
	if len(e.tail) > 2*keptOutput {
		e.tail = append(e.tail[:0], e.tail[len(e.tail)-keptOutput:]...)
	}
	return len(p), nil
}

func (e *ends) String() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	tail, gap := e.tail[max(0, len(e.tail)-keptOutput):], ""
	if dropped := e.total - int64(len(e.head)+len(tail)); dropped > 0 {
		gap = fmt.Sprintf("\n[%d bytes were not kept]\n", dropped)
	}
	return strings.ToValidUTF8(string(e.head)+gap+string(tail), "\uFFFD")
}
