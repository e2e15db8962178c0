package thread

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Once runs f on a thread that ends when f returns.
func Once(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never ends, and /proc/self describes it. While we
			// hold it, the next goroutine must get another.
			defer runtime.UnlockOSThread()
			result <- Once(f)
			return
		}
		result <- f()
	}()
	return <-result
}
