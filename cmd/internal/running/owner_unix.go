//go:build unix

package running

import (
	"os"
	"path/filepath"
	"syscall"
)

// adopt gives what root made to the owner of the folder that it is in.
func adopt(path string) {
	if info, err := os.Stat(filepath.Dir(path)); err == nil && os.Geteuid() == 0 {
		owner := info.Sys().(*syscall.Stat_t)
		_ = os.Lchown(path, int(owner.Uid), int(owner.Gid))
	}
}
