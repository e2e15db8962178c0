//go:build linux

package main

import (
	"testing"

	"github.com/outlatch/outlatch/cmd/internal/lab"
)

func TestMain(m *testing.M) {
	defer lab.RemoveBinary()
	m.Run()
}
