package httpql

import (
	"bytes"
	"regexp"
	"strings"
)

// Matches reports whether text passes the clause's operator, ignoring Negated.
// As in SQLite, cont and like ignore the case of ASCII letters only.
func (c *Clause) Matches(text []byte) bool {
	switch c.Op {
	case Eq:
		return string(text) == c.Text
	case Cont:
		return bytes.Contains(LowerASCII(text), LowerASCII([]byte(c.Text)))
	case Like:
		return c.pattern.Match(LowerASCII(text))
	}
	return c.pattern.Match(text)
}

// LowerASCII returns a copy of text with A to Z in lower case.
func LowerASCII(text []byte) []byte {
	lower := make([]byte, len(text))
	for i, c := range text {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		lower[i] = c
	}
	return lower
}

// compileLike turns a LIKE pattern into a regular expression, which takes
// linear time whatever the pattern.
func compileLike(pattern string) (*regexp.Regexp, error) {
	quoted := regexp.QuoteMeta(string(LowerASCII([]byte(pattern))))
	return regexp.Compile(`(?s)^` + strings.NewReplacer("%", ".*", "_", ".").Replace(quoted) + `$`)
}
