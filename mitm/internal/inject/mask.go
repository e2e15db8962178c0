package inject

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"html"
	"net/url"
	"slices"
	"strings"
)

// minHeld is the shortest start of a secret that a stream holds back. Holding
// less would stall a stream whenever a message chanced to end in a secret's
// first letter. A shorter start goes out, and the rest is masked all the same.
const minHeld = 4

// A Mask overwrites secrets, and their usual encodings, without changing any length.
type Mask []pattern

type pattern struct{ text, cover []byte }

// NewMask returns the mask for some secrets.
func NewMask(secrets ...Secret) Mask {
	var m Mask
	for _, s := range secrets {
		if s.Value == "" {
			continue
		}
		for _, text := range spellings(s.Value) {
			cover := strings.Repeat("*", len(text))
			if text == s.Value && len(s.Placeholder) == len(text) {
				cover = s.Placeholder
			}
			m = append(m, pattern{[]byte(text), []byte(cover)})
		}
	}
	return m
}

func spellings(value string) []string {
	quoted, _ := json.Marshal(value)
	inJSON := string(quoted[1 : len(quoted)-1])
	all := []string{value, url.QueryEscape(value), url.PathEscape(value), html.EscapeString(value), inJSON, strings.ReplaceAll(inJSON, "/", `\/`)}
	// In base64 the value can start at three offsets. Each spelling is the characters that depend on it alone.
	for offset := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, offset), value...))
		if first, end := (offset*8+5)/6, (offset+len(value))*8/6; end-first >= minHeld {
			all = append(all, encoded[first:end])
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Apply returns p masked, and whether that changed it. It never modifies p.
func (m Mask) Apply(p []byte) ([]byte, bool) {
	found := false
	for _, pat := range m {
		if bytes.Contains(p, pat.text) {
			p, found = bytes.ReplaceAll(p, pat.text, pat.cover), true
		}
	}
	return p, found
}

// Text is Apply for a string.
func (m Mask) Text(s string) string {
	if p, found := m.Apply([]byte(s)); found {
		return string(p)
	}
	return s
}

// A Stream masks bytes that arrive in pieces.
type Stream struct {
	Mask Mask
	// Found is set once something has been masked.
	Found bool

	buf  []byte
	tail []byte // the end of the input so far, if it could begin a secret
	sent int    // how much of tail has gone out
}

// Next takes a piece and returns what can go out, valid until the next call.
func (s *Stream) Next(p []byte, last bool) []byte {
	s.buf = append(append(s.buf[:0], s.tail...), p...)
	masked, found := s.Mask.Apply(s.buf)
	s.Found = s.Found || found
	open := 0
	if !last {
		open = s.Mask.openEnd(masked)
	}
	start, end := s.sent, len(masked)
	if open >= minHeld {
		end = max(start, end-open)
	}
	s.tail = append(s.tail[:0], masked[len(masked)-open:]...)
	s.sent = open - (len(masked) - end)
	return masked[start:end]
}

// openEnd returns the length of the longest end of p that is the start of a pattern.
func (m Mask) openEnd(p []byte) int {
	longest := 0
	for _, pat := range m {
		for n := min(len(p), len(pat.text)-1); n > longest; n-- {
			if p[len(p)-n] == pat.text[0] && bytes.HasSuffix(p, pat.text[:n]) {
				longest = n
			}
		}
	}
	return longest
}
