//go:build !linux

package sandbox

import (
	"context"
	"errors"
)

var errNotInContainer = errors.New("this runs only inside a Linux container")

// ServeContainer needs Linux.
func ServeContainer(context.Context, string, GatewayFunc) error { return errNotInContainer }

// ServeAttached needs Linux.
func ServeAttached(context.Context, string, GatewayFunc) error { return errNotInContainer }

// HoldLink needs Linux.
func HoldLink(context.Context, string) error { return errNotInContainer }

// Linked needs Linux.
func Linked() bool { return false }
