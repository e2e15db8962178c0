//go:build linux

package main

import "context"

func (b *bench) runSoak(context.Context) error { return nil }
