// Package promise holds the names that programs rely on. Each kind has a file
// beside this one, which may gain lines and never lose any.
package promise

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/.ci/testenv"
)

// Check fails if a promised line is gone, or if a line is not promised yet.
// With PROMISE=1 it adds the new ones.
func Check(t *testing.T, kind string, lines []string) {
	t.Helper()
	path := filepath.Join(testenv.ModuleRoot(t), ".ci", "promise", kind+".txt")
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' || r == '\r' })
	if gone := without(promised, lines); len(gone) > 0 {
		t.Errorf("%s: these were promised and are gone:\n%s", kind, strings.Join(gone, "\n"))
	}
	fresh := without(lines, promised)
	if len(fresh) == 0 {
		return
	}
	if os.Getenv("PROMISE") != "1" {
		t.Fatalf("%s: these are new; if they are to last for good, run this test with PROMISE=1:\n%s", kind, strings.Join(fresh, "\n"))
	}
	all := slices.Sorted(slices.Values(append(promised, fresh...)))
	if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

func without(these, those []string) []string {
	rest := slices.DeleteFunc(slices.Clone(these), func(line string) bool { return slices.Contains(those, line) })
	slices.Sort(rest)
	return slices.Compact(rest)
}

// Schema returns a line for each fact in a decoded JSON Schema or OpenAPI document, leaving out its prose.
func Schema(at string, node any) (lines []string) {
	switch node := node.(type) {
	case map[string]any:
		for key, child := range node {
			prose := slices.Contains([]string{"description", "summary", "title", "example", "examples", "tags", "required", "in"}, key)
			switch {
			case key == "properties":
				for name, property := range child.(map[string]any) {
					lines = append(append(lines, at+"."+name), Schema(at+"."+name, property)...)
				}
			case !prose:
				lines = append(lines, Schema(at+" "+key, child)...)
			}
		}
	case []any:
		for _, item := range node {
			if named, ok := item.(map[string]any); ok && named["name"] != nil {
				lines = append(lines, Schema(fmt.Sprint(at, " ", named["in"], ":", named["name"]), named["schema"])...)
			} else {
				lines = append(lines, Schema(at, item)...)
			}
		}
	default:
		lines = append(lines, fmt.Sprint(at, " = ", node))
	}
	return lines
}
