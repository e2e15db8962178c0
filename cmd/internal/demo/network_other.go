//go:build !linux

package demo

import "errors"

func inWorld(func() error) error { return errors.New("the demo needs Linux's network namespaces") }
