// Package testenv decides what a test does when the machine lacks something:
// it skips and says why, except with CI=true, where it fails.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Missing ends the test for want of what the message names.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI must not skip: %s", fmt.Sprintf(format, args...))
	}
	t.Skipf(format, args...)
}

// Root requires the test to run as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "needs root")
	}
}

// Tool requires a program on PATH and returns its path.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "needs %s on PATH; .ci/run installs it", name)
	}
	return path
}

// Data requires a folder of third-party reference data, which is kept beside
// the checkout in ../shared/data, and returns its path.
func Data(t testing.TB, name string) string {
	t.Helper()
	dir := filepath.Join(ModuleRoot(t), "..", "shared", "data", name)
	if _, err := os.Stat(dir); err != nil {
		Missing(t, "needs the reference data in ../shared/data/%s", name)
	}
	return dir
}

// ModuleRoot returns the folder that holds go.mod.
func ModuleRoot(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		if dir == filepath.Dir(dir) {
			t.Fatal("no go.mod above the working directory")
		}
		dir = filepath.Dir(dir)
	}
}
