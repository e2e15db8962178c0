package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

// IgnoreFile, at the top of a workspace, lists what to leave out, as .dockerignore does.
const IgnoreFile = ".outlatchignore"

type filter struct {
	hidden  []fs.FileInfo
	ignored *patternmatcher.PatternMatcher
	// tracked holds the tracked files and their folders. If nil, all count as tracked.
	tracked map[string]bool
}

func newFilter(ctx context.Context, root string, o Options) (*filter, error) {
	f := new(filter)
	for _, path := range o.Hidden {
		if info, err := os.Stat(path); err == nil {
			f.hidden = append(f.hidden, info)
		}
	}
	var err error
	if f.ignored, err = readIgnoreFile(filepath.Join(root, IgnoreFile)); err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(root, IgnoreFile), err)
	}
	if o.Tracked {
		f.tracked, err = trackedFiles(ctx, root)
	}
	return f, err
}

// decide says whether to copy rel and, if it is a folder that is not copied,
// whether something in it may be.
func (f *filter) decide(rel string, d fs.DirEntry) (keep, enter bool) {
	// By identity, since a folder has many names where there are links, or where case does not count.
	if slices.ContainsFunc(f.hidden, func(hidden fs.FileInfo) bool { return same(hidden, d) }) {
		return false, false
	}
	if rel == "." {
		return true, true
	}
	if f.tracked != nil && !f.tracked[rel] {
		return false, false
	}
	// The patterns were checked when they were read.
	if ignored, _ := f.ignored.MatchesOrParentMatches(rel); !ignored {
		return true, true
	}
	return false, slices.ContainsFunc(f.ignored.Patterns(), func(p *patternmatcher.Pattern) bool {
		return p.Exclusion() && mayMatchUnder(p.String(), rel)
	})
}

func same(hidden fs.FileInfo, d fs.DirEntry) bool {
	if hidden.IsDir() != d.IsDir() {
		return false
	}
	info, err := d.Info()
	return err == nil && os.SameFile(hidden, info)
}

// mayMatchUnder errs towards true.
func mayMatchUnder(pattern, dir string) bool {
	if i := strings.IndexAny(pattern, `*?[\`); i >= 0 {
		return strings.HasPrefix(dir, pattern[:i]) || within(dir, pattern[:i])
	}
	return within(dir, pattern)
}

func within(dir, path string) bool {
	return strings.HasPrefix(path, dir+string(filepath.Separator))
}

func readIgnoreFile(path string) (*patternmatcher.PatternMatcher, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	for _, pattern := range patterns {
		// A pattern is compiled when it is first tried.
		m, err := patternmatcher.New([]string{strings.TrimPrefix(pattern, "!")})
		if err == nil {
			_, err = m.MatchesOrParentMatches("x")
		}
		if err != nil {
			return nil, fmt.Errorf("bad pattern %q: %w", pattern, err)
		}
	}
	return patternmatcher.New(patterns)
}

func trackedFiles(ctx context.Context, root string) (map[string]bool, error) {
	// The repository's own config could name any program as its monitor.
	cmd := exec.CommandContext(ctx, "git", "-C", root, "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--recurse-submodules")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("cannot list the files that git tracks (%w): %s", err, strings.TrimSpace(stderr.String()))
	}
	tracked := map[string]bool{".": true}
	for name := range strings.SplitSeq(string(out), "\x00") {
		for path := filepath.Clean(name); !tracked[path]; path = filepath.Dir(path) {
			tracked[path] = true
		}
	}
	return tracked, nil
}
