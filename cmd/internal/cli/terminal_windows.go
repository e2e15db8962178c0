package cli

import (
	"context"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/windows"
)

func inForeground(*os.File) bool { return true }

// watchSize delivers whenever the terminal's size may have changed.
func watchSize() (resized <-chan time.Time, stop func()) {
	ticker := time.NewTicker(250 * time.Millisecond)
	return ticker.C, ticker.Stop
}

// inBackground starts a process that outlives the console.
func inBackground() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | windows.CREATE_NEW_PROCESS_GROUP}
}

func withJobControl(_ context.Context, signals <-chan os.Signal) <-chan os.Signal { return signals }
