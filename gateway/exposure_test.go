package gateway

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestConcealDropsSecretsAndTheirCopiesAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"token": "from-a-file\n",
		"outlatch.toml": `
secret = [{ name = "TOKEN", file = "token", hosts = ["a.test"] }, { name = "PIN", env = "REAL_PIN", hosts = ["a.test"] }]
client = [{ name = "ci", password_env = "CI_PASSWORD", secret = [{ name = "CI_KEY", hosts = ["a.test"] }] }]
`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	hidden := []string{"URL=https://me:from-a-flag@a.test", "COPY=from-a-file", "PROXY=http://ci:open-sesame@gateway", "OLD_KEY=of-a-client"}
	for name, value := range map[string]string{"KEY": "from-a-flag", "REAL_PIN": "1", "CI_PASSWORD": "open-sesame", "CI_KEY": "of-a-client"} {
		t.Setenv(name, value)
		hidden = append(hidden, name+"="+value)
	}
	g, err := New(Options{DataDir: dir, Config: ConfigFile{Path: filepath.Join(dir, "outlatch.toml")}, Secrets: []string{"KEY@a.test"}})
	if err != nil {
		t.Fatal(err)
	}
	kept := []string{"SHLVL=1", "KEYBOARD=us"}
	if got := g.Conceal(slices.Concat(hidden, kept)); !slices.Equal(got, kept) {
		t.Errorf("the workload would get %q, want %q", got, kept)
	}
}
