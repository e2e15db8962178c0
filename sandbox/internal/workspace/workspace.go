// Package workspace turns a folder into the one tar archive that carries it
// into a container.
package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Options choose the files.
type Options struct {
	// Tracked keeps only what git tracks.
	Tracked bool
	// Hidden lists files and folders that stay behind, whatever else says.
	Hidden []string
}

// A Tree is the list of what will be copied.
type Tree struct {
	// Files counts everything but folders, and Bytes their content.
	Files int
	Bytes int64

	root string
	// paths are relative, with each folder before what it holds.
	paths []string
}

// Scan lists dir. It follows no link but dir itself, and leaves out sockets and devices.
func Scan(ctx context.Context, dir string, o Options) (*Tree, error) {
	root, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	f, err := newFilter(ctx, root, o)
	if err != nil {
		return nil, err
	}
	t := &Tree{root: root}
	// Ignored folders that are entered only for the sake of an exception.
	var pending []string
	err = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return explain(err)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		rel, err := filepath.Rel(root, path)
		if err != nil {
			return err
		}
		keep, enter := f.decide(rel, d)
		if !keep && d.IsDir() {
			if !enter {
				return filepath.SkipDir
			}
			pending = append(ancestors(pending, rel), rel)
		}
		if !keep || d.Type()&^(fs.ModeDir|fs.ModeSymlink|fs.ModeNamedPipe) != 0 {
			return nil
		}
		t.paths = append(append(t.paths, ancestors(pending, rel)...), rel)
		pending = nil
		if d.IsDir() {
			return nil
		}
		t.Files++
		if info, err := d.Info(); err == nil && info.Mode().IsRegular() {
			t.Bytes += info.Size()
		}
		return nil
	})
	return t, err
}

// ancestors keeps the folders that hold path.
func ancestors(dirs []string, path string) []string {
	return slices.DeleteFunc(dirs, func(dir string) bool { return !within(dir, path) })
}

// explain drops the error of a file that has been deleted meanwhile, and adds the fix to others.
func explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%w; make it readable, or list it in %s", err, IgnoreFile)
	}
	return err
}
