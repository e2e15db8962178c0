package egress

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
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
	lookAlikes.Replace,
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

// lookAlikes are the overlong UTF-8 and full-width forms that some origins fold into delimiters.
var lookAlikes = strings.NewReplacer(
	"\xc0\xae", ".", "\xe0\x80\xae", ".", "\uff0e", ".", "\u2024", ".", "\u2025", "..",
	"\xc0\xaf", "/", "\xe0\x80\xaf", "/", "\uff0f", "/", "\xc1\x9c", `\`, "\uff3c", `\`,
)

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
