package egress

import (
	"errors"
	"net"
	"syscall"
)

// A DialError says why a [Dialer] made no connection.
type DialError struct {
	// Code is "denied", "private-address", "dns", "refused", "unreachable" or "timeout".
	Code     string
	Decision Decision
	Err      error
}

func (e *DialError) Error() string { return e.Err.Error() }
func (e *DialError) Unwrap() error { return e.Err }

func refusal(d Decision) *DialError {
	code := "denied"
	if d.Guarded {
		code = "private-address"
	}
	return &DialError{Code: code, Decision: d, Err: errors.New(d.Reason)}
}

func codeOf(err error) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "dns"
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return "timeout"
	}
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, wsaeConnRefused) {
		return "refused"
	}
	return "unreachable"
}

const wsaeConnRefused = syscall.Errno(10061) // what Windows reports instead of ECONNREFUSED
