package cli

import (
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
)

// gatewayLog returns where the lines of a gateway in a container go.
func (a *app) gatewayLog() io.Writer {
	if isTerminal(a.stderr) {
		// The terminal may be raw by then.
		return crlfWriter{a.stderr}
	}
	return a.stderr
}

// progress shows a pull or a copy as a bar, or in a log as one line.
func (a *app) progress(quiet bool) func(task string, done, total int64) {
	var current string
	var bar *progressbar.ProgressBar
	return func(task string, done, total int64) {
		if quiet {
			return
		}
		if task != current {
			if current = task; bar != nil {
				_ = bar.Clear()
				bar = nil
			}
			if task != "" {
				a.log.Info(task)
			}
		}
		if total == 0 || !isTerminal(a.stderr) {
			return
		}
		if bar == nil {
			bar = progressbar.NewOptions64(total+1, progressbar.OptionSetWriter(a.stderr), progressbar.OptionThrottle(100*time.Millisecond),
				progressbar.OptionShowBytes(true), progressbar.OptionShowCount())
		}
		// One byte short of full, since a full bar never moves again and a pull finds more layers as it goes.
		if bar.GetMax64() != total+1 {
			bar.ChangeMax64(total + 1)
		}
		_ = bar.Set64(min(done, total))
	}
}
