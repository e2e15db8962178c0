package egress

import (
	"slices"
	"strings"
)

// A pathPattern is a request path in which * stands for any text. The zero value matches every path.
//
// Origins disagree on what a path means: some decode %2f, decode twice, take \
// for /, drop ;parameters or merge slashes, in any order with resolving dot
// segments. The bytes pass unchanged, so a path is judged by all its readings:
// an allow rule must match each of them, and a deny rule any one.
type pathPattern struct {
	text  string
	globs []string // the readings of text
}

func parsePathPattern(text string) pathPattern {
	if text == "" || text == "/" || text == "/*" {
		return pathPattern{}
	}
	// A reading that gains a star, or loses what followed the last one, would match more than was written.
	globs := slices.DeleteFunc(readPath(text).all, func(glob string) bool {
		return strings.Count(glob, "*") != strings.Count(text, "*") || strings.HasSuffix(glob, "*") != strings.HasSuffix(text, "*")
	})
	return pathPattern{text: text, globs: globs}
}

func (p pathPattern) surelyMatches(f *Flow) bool {
	if p.text == "" {
		return true
	}
	paths := f.readings()
	return paths.complete && !slices.ContainsFunc(paths.all, func(reading string) bool {
		return !slices.ContainsFunc(p.globs, func(glob string) bool { return matchGlob(glob, reading) })
	})
}

// mayMatch also ignores letter case and a final slash, as many origins do.
func (p pathPattern) mayMatch(f *Flow) bool {
	if p.text == "" {
		return true
	}
	paths := f.readings()
	if !paths.complete || !strings.HasPrefix(f.Path, "/") && f.Path != "*" {
		return true
	}
	for _, glob := range p.globs {
		glob = strings.ToLower(glob)
		for _, slashed := range paths.folded() {
			if matchGlob(glob, slashed) || matchGlob(glob, slashed[:len(slashed)-1]) {
				return true
			}
		}
	}
	return false
}

func matchGlob(glob, s string) bool {
	literal, glob, starred := strings.Cut(glob, "*")
	s, ok := strings.CutPrefix(s, literal)
	if !ok || !starred {
		return ok && s == ""
	}
	for {
		if literal, glob, starred = strings.Cut(glob, "*"); !starred {
			return strings.HasSuffix(s, literal)
		}
		if _, s, ok = strings.Cut(s, literal); !ok {
			return false
		}
	}
}
