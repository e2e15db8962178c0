// Package owner makes private files that belong to whoever owns the folder
// above them. A gateway started with sudo so leaves the user's state folder the user's.
package owner

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// MkdirAll makes a private folder and any that are missing above it.
func MkdirAll(dir string) error {
	err := os.Mkdir(dir, 0o700)
	if errors.Is(err, fs.ErrNotExist) && filepath.Dir(dir) != dir {
		if err = MkdirAll(filepath.Dir(dir)); err == nil {
			err = os.Mkdir(dir, 0o700)
		}
	}
	if err == nil {
		return Inherit(dir)
	}
	if info, statErr := os.Stat(dir); statErr == nil && info.IsDir() {
		return nil
	}
	return err
}

// WriteFile replaces a private file in one step.
func WriteFile(path string, content []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(content)
	if err := errors.Join(err, f.Close(), Inherit(f.Name())); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
