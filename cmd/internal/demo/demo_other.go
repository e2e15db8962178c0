//go:build !linux

package demo

import (
	"errors"
	"net"
)

var errNeedsLinux = errors.New("the demo needs Linux's network namespaces")

func inWorld(func() error) error { return errNeedsLinux }

// OpenDoor fails: it needs Linux.
func OpenDoor(string, bool) error { return errNeedsLinux }

// Door fails: it needs Linux.
func Door() (net.Listener, error) { return nil, errNeedsLinux }

// Usher does nothing.
func Usher(net.Listener) {}
