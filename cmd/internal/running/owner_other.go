//go:build !unix

package running

import "io/fs"

// Adopt does nothing here, where files inherit their folder's access rules.
func Adopt(string) {}

func isOurs(fs.FileInfo) bool { return true }
