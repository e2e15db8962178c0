//go:build linux

package main

import (
	"net/http"
	"testing"

	"github.com/outlatch/outlatch/cmd/internal/lab"
)

func TestRemovingARuleEndsItsReplayAndNoOther(t *testing.T) {
	l := policyLab(t)
	arrived, release := make(chan struct{}, 2), make(chan struct{})
	l.Machine("gone.test", "stays.test").Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/held" {
			return
		}
		arrived <- struct{}{}
		select {
		case <-release:
			_, _ = w.Write([]byte("released"))
		case <-r.Context().Done():
		}
	}))
	g := l.Host.Serve("--allow", "gone.test", "--allow", "stays.test")
	l.Get(g.Client(), "http://stays.test")
	g.AwaitRecord("the original", func(r lab.Record) bool { return r.ID == 1 })
	gone := l.Host.Start("outlatch", "traffic", "replay", "1", "--data", g.Dir, "--url", "http://gone.test/held")
	stays := l.Host.Start("outlatch", "traffic", "replay", "1", "--data", g.Dir, "--url", "http://stays.test/held")
	l.Eventually("both replays", func() bool { return len(arrived) == 2 })

	g.Must("egress", "remove", "gone.test")
	close(release)
	policyWant(t, gone.Wait(), 1, "no longer allows")
	policyWant(t, stays.Wait(), 0, "released")
}
