package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"outlatch": func() {
		// Scripts tell failures apart by this line, since exec only knows success from failure.
		status := Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
		if status != 0 {
			fmt.Fprintln(os.Stderr, "exit", status)
		}
		os.Exit(status)
	}})
}

// The scripts start no gateway, and give static addresses to every name that they allow, so they send nothing.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join("testdata", "script"),
		Setup: func(env *testscript.Env) error {
			env.Setenv("XDG_STATE_HOME", filepath.Join(env.WorkDir, "state"))
			return nil
		},
	})
}
