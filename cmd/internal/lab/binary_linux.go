package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

var built struct {
	once      sync.Once
	dir, path string
	err       error
}

// Binary returns the path of a static outlatch that every user can run. It is
// built from the checkout once for each process, unless OUTLATCH_TEST_BINARY
// names one.
func (l *Lab) Binary() string {
	l.t.Helper()
	built.once.Do(func() { built.path, built.err = buildBinary() })
	l.check(built.err)
	return built.path
}

// RemoveBinary deletes what Binary built. Call it once, before the process exits.
func RemoveBinary() {
	if built.dir != "" {
		os.RemoveAll(built.dir)
	}
}

func buildBinary() (path string, err error) {
	if path := os.Getenv("OUTLATCH_TEST_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	if built.dir, err = os.MkdirTemp("", "lab-bin"); err != nil {
		return "", err
	}
	path = filepath.Join(built.dir, "outlatch")
	cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, "github.com/outlatch/outlatch/cmd/outlatch")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build outlatch: %w\n%s", err, out)
	}
	return path, os.Chmod(built.dir, 0o755)
}
