//go:build unix

package store

import "golang.org/x/sys/unix"

// writable asks without opening the file: closing a descriptor would drop the
// locks that SQLite holds on it in this process.
func writable(path string) bool { return unix.Access(path, unix.W_OK) == nil }
