package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

// inert spells out whatever in s a terminal would act on, leaving one line.
func inert(s string) string { return spellOut(s, false) }

// inertText is [inert] for text of many lines: it keeps tabs and line ends.
func inertText(s string) string { return spellOut(s, true) }

func spellOut(s string, layout bool) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case layout && (r == '\n' || r == '\t' || strings.HasPrefix(s, "\r\n")):
			b.WriteByte(s[0])
		case size == 1 && (r == utf8.RuneError || active(r)):
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case active(r):
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// active reports whether r controls a terminal or reorders the text around it.
func active(r rune) bool {
	return unicode.IsControl(r) || r >= utf8.RuneSelf && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// inertJSON escapes the active characters that encoding/json lets through.
// They occur only in strings, so the JSON means the same.
type inertJSON struct {
	w       io.Writer
	partial []byte // a character that the last write ended in the middle of
}

func (j *inertJSON) Write(p []byte) (int, error) {
	in := append(j.partial, p...)
	out := make([]byte, 0, len(in))
	for len(in) > 0 && utf8.FullRune(in) {
		r, size := utf8.DecodeRune(in)
		if r > '~' && active(r) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = append(out, in[:size]...)
		}
		in = in[size:]
	}
	j.partial = in
	if _, err := j.w.Write(out); err != nil {
		return 0, err
	}
	return len(p), nil
}

// jsonLine writes v on one line that is safe for a terminal.
func jsonLine(w io.Writer, v any) error {
	e := json.NewEncoder(&inertJSON{w: w})
	e.SetEscapeHTML(false)
	return e.Encode(v)
}
