package egress

import (
	"slices"
	"strconv"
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

const (
	// Past either bound a path is too ambiguous to judge: it matches every deny
	// pattern and no allow pattern.
	maxReadings     = 256
	maxReadingBytes = 1 << 20
)

func parsePathPattern(text string) pathPattern {
	if text == "" || text == "/" || text == "/*" {
		return pathPattern{}
	}
	globs, _ := readings(text)
	return pathPattern{text: text, globs: globs}
}

func (p pathPattern) surelyMatches(target string) bool {
	if p.text == "" {
		return true
	}
	paths, complete := readings(target)
	return complete && !slices.ContainsFunc(paths, func(reading string) bool {
		return !slices.ContainsFunc(p.globs, func(glob string) bool { return matchGlob(glob, reading) })
	})
}

// mayMatch also ignores letter case and a final slash, as many origins do.
func (p pathPattern) mayMatch(target string) bool {
	if p.text == "" {
		return true
	}
	paths, complete := readings(target)
	if !complete || !strings.HasPrefix(target, "/") && target != "*" {
		return true
	}
	for _, glob := range p.globs {
		glob = strings.ToLower(glob)
		for _, reading := range paths {
			bare := strings.TrimSuffix(strings.ToLower(reading), "/")
			if matchGlob(glob, bare) || matchGlob(glob, bare+"/") {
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

// rereadings are the steps that origins are known to take before routing a path.
var rereadings = []func(string) string{
	func(p string) string { return unescape(p, "") },
	func(p string) string { return strings.ReplaceAll(p, `\`, "/") },
	func(p string) string { return strings.ReplaceAll(p, "//", "/") },
	func(p string) string { return p[:indexOrEnd(p, "\x00?#")] },
	func(p string) string {
		return mapSegments(p, func(s string) string { return s[:indexOrEnd(s, ";")] })
	},
	func(p string) string { return mapSegments(p, trimSegment) },
	removeDotSegments,
}

// readings returns each path that an origin could take target for, and whether the list is complete.
func readings(target string) (paths []string, complete bool) {
	target = target[:indexOrEnd(target, "?")]
	// Escapes of anything but a delimiter or a dot mean the same everywhere.
	paths = []string{unescape(target, "/\\;?#%.*\x00")}
	if !strings.ContainsAny(target, "%\\;#. \t\x00") && !strings.Contains(target, "//") {
		return paths, true
	}
	for i := 0; i < len(paths); i++ {
		for _, reread := range rereadings {
			next := reread(paths[i])
			if slices.Contains(paths, next) {
				continue
			}
			if len(paths) == maxReadings || len(paths)*len(target) > maxReadingBytes {
				return paths, false
			}
			paths = append(paths, next)
		}
	}
	return paths, true
}

// unescape decodes %XX and IIS's %uXXXX, except for the characters in keep, and leaves malformed escapes.
func unescape(s, keep string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	var b strings.Builder
	for i := 0; i < len(s); i++ {
		digits := s[i+1 : min(i+3, len(s))]
		width := 2
		if keep == "" && strings.EqualFold(s[i+1:min(i+4, len(s))], "u00") {
			digits, width = s[i+4:min(i+6, len(s))], 5
		}
		if s[i] != '%' || len(digits) != 2 {
			b.WriteByte(s[i])
			continue
		}
		c, err := strconv.ParseUint(digits, 16, 8)
		switch {
		case err != nil:
			b.WriteByte('%')
			continue
		case strings.IndexByte(keep, byte(c)) >= 0:
			b.WriteString("%" + strings.ToUpper(digits))
		default:
			b.WriteByte(byte(c))
		}
		i += width
	}
	return b.String()
}

func mapSegments(p string, f func(string) string) string {
	segments := strings.Split(p, "/")
	for i, s := range segments {
		segments[i] = f(s)
	}
	return strings.Join(segments, "/")
}

// trimSegment drops what URL parsers and Windows ignore: tabs, line ends, and final spaces and dots.
func trimSegment(s string) string {
	s = strings.Map(func(r rune) rune {
		if r == '\t' || r == '\r' || r == '\n' {
			return -1
		}
		return r
	}, s)
	if s = strings.TrimRight(s, " "); s == "." || s == ".." {
		return s
	}
	return strings.TrimRight(s, ". ")
}

// removeDotSegments is RFC 3986, section 5.2.4. Unlike path.Clean it counts empty segments and keeps a final slash.
func removeDotSegments(p string) string {
	segments := strings.Split(p, "/")
	kept := []string{segments[0]}
	for i, s := range segments[1:] {
		if s != "." && s != ".." {
			kept = append(kept, s)
			continue
		}
		if s == ".." && len(kept) > 1 {
			kept = kept[:len(kept)-1]
		}
		if i == len(segments)-2 {
			kept = append(kept, "")
		}
	}
	return strings.Join(kept, "/")
}
