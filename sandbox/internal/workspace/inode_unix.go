//go:build unix

package workspace

import (
	"io/fs"
	"syscall"
)

const noFollow = syscall.O_NOFOLLOW

func hardLinked(info fs.FileInfo) (inode, bool) {
	stat := info.Sys().(*syscall.Stat_t)
	return inode{uint64(stat.Dev), stat.Ino}, stat.Nlink > 1 //nolint:unconvert // Dev is narrower on some systems.
}
