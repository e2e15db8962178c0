//go:build !unix

package workspace

import "io/fs"

const noFollow = 0

func hardLinked(fs.FileInfo) (inode, bool) { return inode{}, false }
