//go:build unix

package running

import (
	"os"
	"path/filepath"
	"syscall"
)

// Adopt gives what root made to the owner of the folder that it is in.
func Adopt(path string) {
	if info, err := os.Stat(filepath.Dir(path)); err == nil && os.Geteuid() == 0 {
		owner := info.Sys().(*syscall.Stat_t)
		_ = os.Lchown(path, int(owner.Uid), int(owner.Gid))
	}
}

func isOurs(info os.FileInfo) bool {
	return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() && info.Mode().Perm()&0o077 == 0
}
