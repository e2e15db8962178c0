//go:build linux

package deploytest

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/.ci/testenv"
	"github.com/outlatch/outlatch/cmd/internal/lab"
)

func TestMain(m *testing.M) {
	defer lab.RemoveBinary()
	m.Run()
}

func deployPath(t *testing.T, name string) string {
	return filepath.Join(testenv.ModuleRoot(t), "deploy", name)
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// output runs a tool that uses no network, outside the lab.
func output(t *testing.T, stdin io.Reader, tool string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(testenv.Tool(t, tool), args...)
	cmd.Stdin, cmd.Stderr = stdin, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", tool, strings.Join(args, " "), err, out, &stderr)
	}
	return string(out)
}

// limited returns setpriv's arguments for a command that runs as uid with only these capabilities.
func limited(t *testing.T, uid string, capabilities []string, command ...string) []string {
	testenv.Tool(t, "setpriv")
	set := "-all"
	for _, name := range capabilities {
		set += ",+" + strings.TrimPrefix(strings.ToLower(name), "cap_")
	}
	return append([]string{
		"--reuid=" + uid, "--regid=" + uid, "--clear-groups", "--no-new-privs",
		"--bounding-set=" + set, "--inh-caps=" + set, "--ambient-caps=" + set,
	}, command...)
}
