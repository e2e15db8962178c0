package workspace

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"
)

// A Destination is where a tree goes, and who owns it there.
type Destination struct {
	// Dir has no leading slash.
	Dir      string
	UID, GID int
}

// WriteTar writes the tree as a complete archive, with modes, times and links.
// It reports the bytes of content written so far.
func (t *Tree) WriteTar(w io.Writer, to Destination, progress func(done int64)) error {
	a := &archive{Writer: tar.NewWriter(w), to: to, links: map[inode]string{}, buf: make([]byte, 128<<10), progress: progress}
	for _, rel := range t.paths {
		if err := explain(a.add(filepath.Join(t.root, rel), path.Join(to.Dir, filepath.ToSlash(rel)))); err != nil {
			return err
		}
	}
	return a.Close()
}

type archive struct {
	*tar.Writer
	to       Destination
	links    map[inode]string
	buf      []byte
	done     int64
	progress func(int64)
}

func (a *archive) add(source, name string) error {
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	// Cut, because tar would round, and make complains of files from the future.
	h := &tar.Header{Name: name, Mode: tarMode(info.Mode()), Uid: a.to.UID, Gid: a.to.GID, ModTime: info.ModTime().Truncate(time.Second)}
	switch info.Mode().Type() {
	case 0:
		return a.addFile(source, info, h)
	case fs.ModeDir:
		h.Typeflag, h.Name = tar.TypeDir, name+"/"
	case fs.ModeNamedPipe:
		h.Typeflag = tar.TypeFifo
	case fs.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = os.Readlink(source); err != nil {
			return err
		}
	default:
		return nil
	}
	return a.WriteHeader(h)
}

func (a *archive) addFile(source string, info fs.FileInfo, h *tar.Header) error {
	id, shared := hardLinked(info)
	if first, ok := a.links[id]; shared && ok {
		h.Typeflag, h.Linkname = tar.TypeLink, first
		a.advance(info.Size())
		return a.WriteHeader(h)
	}
	f, err := os.OpenFile(source, os.O_RDONLY|noFollow, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	// An editor may have replaced the file since it was looked at.
	if info, err = f.Stat(); err != nil {
		return err
	}
	h.Typeflag, h.Size = tar.TypeReg, info.Size()
	if err := a.WriteHeader(h); err != nil {
		return err
	}
	if shared {
		a.links[id] = h.Name
	}
	for left := h.Size; left > 0; {
		n, err := io.ReadFull(f, a.buf[:min(left, int64(len(a.buf)))])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("%s shrank while it was being copied; try again, or list it in %s", source, IgnoreFile)
		}
		if err != nil {
			return err
		}
		if _, err := a.Write(a.buf[:n]); err != nil {
			return err
		}
		left -= int64(n)
		a.advance(int64(n))
	}
	return nil
}

func (a *archive) advance(n int64) {
	a.done += n
	a.progress(a.done)
}

func tarMode(m fs.FileMode) int64 {
	mode := int64(m.Perm())
	for i, bit := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if m&bit != 0 {
			mode |= 0o1000 << i
		}
	}
	return mode
}

// An inode identifies a file that has several names.
type inode struct{ device, number uint64 }
