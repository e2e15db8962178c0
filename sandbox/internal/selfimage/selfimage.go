// Package selfimage lets the running Linux program run in containers. A plain
// `go install` links against the C library where there is a C compiler, so the
// program may need its loader and libraries beside it.
package selfimage

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
)

const (
	// Program is the path of the program in its image.
	Program = "/outlatch"
	libDir  = "/outlatch-lib"
)

// Self is the program with what it needs to run.
type Self struct {
	executable string
	// loader is the path that the program names for it, or "" if it is static.
	loader string
	// libraries maps the names that are asked for to files.
	libraries map[string]string
}

// Find inspects the running program.
func Find() (*Self, error) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	var dirs []string
	for line := range strings.Lines(string(maps)) {
		if i := strings.IndexByte(line, '/'); i >= 0 && strings.Contains(path.Base(line), ".so") {
			dirs = append(dirs, path.Dir(line[i:]))
		}
	}
	return inspect("/proc/self/exe", slices.Compact(dirs))
}

func inspect(executable string, libraryDirs []string) (*Self, error) {
	s := &Self{executable: executable, libraries: map[string]string{}}
	return s, s.addNeeds(executable, libraryDirs)
}

func (s *Self) addNeeds(file string, dirs []string) error {
	f, err := elf.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	for _, p := range f.Progs {
		if p.Type == elf.PT_INTERP && s.loader == "" {
			name, err := io.ReadAll(p.Open())
			if err != nil {
				return err
			}
			s.loader = string(bytes.TrimRight(name, "\x00"))
		}
	}
	needs, err := f.ImportedLibraries()
	if err != nil {
		return err
	}
	for _, name := range needs {
		if s.libraries[name] != "" {
			continue
		}
		i := slices.IndexFunc(dirs, func(dir string) bool {
			_, err := os.Stat(path.Join(dir, name))
			return err == nil
		})
		if i < 0 {
			return fmt.Errorf("cannot find %s, which this program is linked against; build it with CGO_ENABLED=0", name)
		}
		s.libraries[name] = path.Join(dirs[i], name)
		if err := s.addNeeds(s.libraries[name], dirs); err != nil {
			return err
		}
	}
	return nil
}

// files maps paths in the image to files here.
func (s *Self) files() map[string]string {
	files := map[string]string{Program: s.executable}
	if s.loader != "" {
		files[s.loader] = s.loader
	}
	for name, file := range s.libraries {
		files[path.Join(libDir, name)] = file
	}
	return files
}

// Env returns the variables that the image needs.
func (s *Self) Env() []string {
	if s.loader == "" {
		return nil
	}
	// The C library's resolver would want modules and settings that are not there.
	return []string{"LD_LIBRARY_PATH=" + libDir, "GODEBUG=netdns=go"}
}

// Digest names the content of the program.
func (s *Self) Digest() (string, error) {
	f, err := os.Open(s.executable)
	if err != nil {
		return "", err
	}
	defer f.Close()
	var content io.Reader = f
	// The build id is a hash of the program, and much shorter.
	if e, err := elf.NewFile(f); err == nil && e.Section(".note.go.buildid") != nil {
		content = e.Section(".note.go.buildid").Open()
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, content); err != nil {
		return "", err
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
}

// WriteTar writes the image's files, and empty folders that all can write to.
func (s *Self) WriteTar(w io.Writer, dirs ...string) error {
	archive := tar.NewWriter(w)
	for _, dir := range dirs {
		if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir[1:] + "/", Mode: 0o1777}); err != nil {
			return err
		}
	}
	for name, file := range s.files() {
		err := withFile(file, func(f *os.File, size int64) error {
			if err := archive.WriteHeader(&tar.Header{Name: name[1:], Mode: 0o755, Size: size}); err != nil {
				return err
			}
			_, err := io.Copy(archive, f)
			return err
		})
		if err != nil {
			return err
		}
	}
	return archive.Close()
}

// Install copies the program into dir. It returns the arguments that run it
// from there, whatever C library the surrounding image has or lacks.
func (s *Self) Install(dir string) ([]string, error) {
	for name, file := range s.files() {
		if err := os.MkdirAll(path.Dir(dir+name), 0o755); err != nil {
			return nil, err
		}
		err := withFile(file, func(f *os.File, _ int64) error {
			to, err := os.OpenFile(dir+name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
			if err != nil {
				return err
			}
			defer to.Close()
			if _, err := io.Copy(to, f); err != nil {
				return err
			}
			return to.Close()
		})
		if err != nil {
			return nil, err
		}
	}
	if s.loader == "" {
		return []string{dir + Program}, nil
	}
	return []string{dir + s.loader, "--library-path", dir + libDir, dir + Program}, nil
}

func withFile(name string, use func(f *os.File, size int64) error) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return use(f, info.Size())
}
