package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/.ci/testenv"
)

// docsFiles returns the content of the module's files whose names end in suffix, by path.
func docsFiles(t *testing.T, suffix string) map[string]string {
	files := map[string]string{}
	err := filepath.WalkDir(testenv.ModuleRoot(t), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "node_modules" {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, suffix) {
			return err
		}
		content, err := os.ReadFile(path)
		files[path] = string(content)
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d files: %v", len(files), err)
	}
	return files
}

func TestTheDocsLinkToWhatExists(t *testing.T) {
	pages := docsFiles(t, ".md")
	link, heading, punctuation := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	for page, content := range pages {
	links:
		for _, m := range link.FindAllStringSubmatch(content, -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			for _, h := range heading.FindAllStringSubmatch(pages[target], -1) {
				if m[2] == strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") {
					continue links
				}
			}
			if _, err := os.Stat(target); err != nil || m[2] != "" {
				t.Errorf("%s: %s leads nowhere", filepath.Base(page), m[0])
			}
		}
	}
}

func TestTheDocsNameTestsThatExist(t *testing.T) {
	var source strings.Builder
	for _, content := range docsFiles(t, "_test.go") {
		source.WriteString(content)
	}
	for page, content := range docsFiles(t, ".md") {
		for _, m := range regexp.MustCompile("`(Test[A-Z]\\w+)`").FindAllStringSubmatch(content, -1) {
			if !strings.Contains(source.String(), "func "+m[1]+"(") {
				t.Errorf("%s: there is no %s", filepath.Base(page), m[1])
			}
		}
	}
}
