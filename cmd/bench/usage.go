//go:build linux

package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/outlatch/outlatch/cmd/internal/lab"
)

// resources are what a soak must give back, and how much of each may stay.
// The caches of DNS, certificates and SQLite fill up to their bounds and are meant to stay.
var resources = [...]struct {
	name  string
	slack float64
}{{"goroutines", 10}, {"descriptors", 16}, {"MiB of live heap", 16}, {"MiB resident", 80}}

type usage [len(resources)]float64

func (r *rig) usage() usage {
	// Asking for a heap profile with gc=1 collects the garbage first.
	_, _ = r.ask("/debug/pprof/heap?gc=1")
	metrics, _ := r.ask("/metrics")
	return usage{
		numberAfter(metrics, "go_goroutines"), float64(r.descriptors()),
		numberAfter(metrics, "go_memstats_heap_alloc_bytes") / (1 << 20), r.memory("VmRSS"),
	}
}

func (u usage) near(start usage) bool {
	for i, r := range resources {
		// Zero means that it could not be read.
		if u[i] == 0 || u[i] > start[i]+r.slack {
			return false
		}
	}
	return true
}

func (u usage) String() string {
	var parts []string
	for i, r := range resources {
		parts = append(parts, fmt.Sprintf("%.0f %s", u[i], r.name))
	}
	return strings.Join(parts, ", ")
}

// settle waits, for longer than idle connections are kept, until usage is near its start.
func (s *soak) settle() usage {
	for deadline := time.Now().Add(lab.Patience); ; time.Sleep(500 * time.Millisecond) {
		if now := s.usage(); now.near(s.first) || time.Now().After(deadline) {
			return now
		}
	}
}
