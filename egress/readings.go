package egress

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// readings are the paths that origins could take one request's path for.
type readings struct {
	all []string
	// complete is false for a path too ambiguous to judge, which matches every
	// deny pattern and no allow pattern. The workload chooses it, so the work is bounded.
	complete bool
	lower    []string
}

const (
	maxReadings     = 64
	maxReadingBytes = 128 << 10
)

// readings reads the flow's path once, however many rules ask.
func (f *Flow) readings() *readings {
	if f.paths == nil {
		paths := readPath(f.Path)
		f.paths = &paths
	}
	return f.paths
}

// folded returns the readings in lower case, each with one final slash.
func (r *readings) folded() []string {
	if r.lower == nil {
		for _, path := range r.all {
			r.lower = append(r.lower, strings.TrimSuffix(strings.ToLower(path), "/")+"/")
		}
	}
	return r.lower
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
	foldLookAlikes,
	removeDotSegments,
}

func readPath(target string) readings {
	target = target[:indexOrEnd(target, "?")]
	// Escapes of anything but a delimiter or a dot mean the same everywhere.
	paths := []string{unescape(target, "/\\;?#%.*\x00")}
	if !strings.ContainsFunc(target, mayMislead) && !strings.Contains(target, "//") {
		return readings{all: paths, complete: true}
	}
	for i := 0; i < len(paths); i++ {
		for _, reread := range rereadings {
			next := reread(paths[i])
			if slices.Contains(paths, next) {
				continue
			}
			if len(paths) == maxReadings || len(paths)*len(target) > maxReadingBytes {
				return readings{all: paths}
			}
			paths = append(paths, next)
		}
	}
	return readings{all: paths, complete: true}
}

func mayMislead(r rune) bool {
	return r <= ' ' || r >= utf8.RuneSelf || strings.ContainsRune(`%\;#.`, r)
}

// foldLookAlikes reads overlong UTF-8 as old decoders do, and full-width and
// other compatibility characters as routers that normalise do.
func foldLookAlikes(p string) string {
	var b strings.Builder
	for i := 0; i < len(p); i++ {
		switch c := p[i]; {
		case c&0xfe == 0xc0 && i+1 < len(p):
			b.WriteByte(c&1<<6 | p[i+1]&0x3f)
			i++
		case c == 0xe0 && i+2 < len(p) && p[i+1]&0xfe == 0x80:
			b.WriteByte(p[i+1]&1<<6 | p[i+2]&0x3f)
			i += 2
		default:
			b.WriteByte(c)
		}
	}
	return norm.NFKC.String(b.String())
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
