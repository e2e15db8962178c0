// Package digest keeps large output from flooding an agent: it shortens a text
// to the lines that matter, and pages or searches the whole.
package digest

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

const (
	// Threshold is the size in bytes past which output is digested.
	Threshold = 32 << 10

	lineWidth   = 240 // bytes of a line that a digest shows
	signalLines = 30
	edgeLines   = 15 // of head and of tail, when no line signals an error
	edgeContext = 3  // of head and of tail, around the lines that do
)

// The trailing alternatives catch CamelCase exception names, which have no word
// boundary before "Error".
var signal = regexp.MustCompile(`(?i:\b(?:errors?|fail(?:s|ed|ure|ures)?|fatal|panic|exception|traceback|denied|refused|segmentation fault|timed out|not found|cannot)\b|\berr!)|[a-z](?:Error|Exception)\b`)

var allClear = regexp.MustCompile(`(?i)\b(?:0|no|without) (?:errors?|fail(?:ed|ures?))\b|\b(?:errors?|fail(?:ed|ures?))"?[:=] ?(?:0|null|false|none)\b`)

// A Digest stands in for a text that was too large to return.
type Digest struct {
	TotalLines int `json:"total_lines"`
	TotalBytes int `json:"total_bytes"`
	ErrorLines int `json:"error_lines"`
	// Excerpt holds numbered lines, with a marker for each gap.
	Excerpt string `json:"excerpt"`
}

// Of digests a text: the lines that signal errors, or else its head and tail.
func Of(text string) Digest {
	lines := split(text)
	var signals []int
	for i, line := range lines {
		if signalAt(line) >= 0 {
			signals = append(signals, i)
		}
	}
	d := Digest{TotalLines: len(lines), TotalBytes: len(text), ErrorLines: len(signals)}

	edge := edgeLines
	if len(signals) > 0 {
		edge = edgeContext
	}
	// The first errors are usually the cause and the last the verdict.
	if len(signals) > signalLines {
		signals = append(signals[:signalLines/2], signals[len(signals)-signalLines/2:]...)
	}
	var b strings.Builder
	next := 0
	for i, line := range lines {
		signalled := len(signals) > 0 && signals[0] == i
		if signalled {
			signals = signals[1:]
		} else if i >= edge && i < len(lines)-edge {
			continue
		}
		if i > next {
			fmt.Fprintf(&b, "[%d lines left out]\n", i-next)
		}
		fmt.Fprintf(&b, "%d: %s\n", i+1, window(line, max(signalAt(line), 0)))
		next = i + 1
	}
	d.Excerpt = b.String()
	return d
}

// signalAt returns where line signals an error, or -1.
func signalAt(line string) int {
	if !signal.MatchString(line) {
		return -1
	}
	line = allClear.ReplaceAllStringFunc(line, func(s string) string { return strings.Repeat(" ", len(s)) })
	if at := signal.FindStringIndex(line); at != nil {
		return at[0]
	}
	return -1
}

func split(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}

// window returns about lineWidth bytes of line that include the offset at.
func window(line string, at int) string {
	line = strings.TrimSuffix(line, "\r")
	if len(line) <= lineWidth {
		return line
	}
	from := runeStart(line, max(0, min(at-lineWidth/3, len(line)-lineWidth)))
	to := runeStart(line, from+lineWidth)
	out := line[from:to]
	if from > 0 {
		out = fmt.Sprintf("[%d bytes] %s", from, out)
	}
	if to < len(line) {
		out = fmt.Sprintf("%s [%d bytes]", out, len(line)-to)
	}
	return out
}

// runeStart moves i back to the start of the character that it falls in.
func runeStart(s string, i int) int {
	for back := 0; i < len(s) && back < utf8.UTFMax && back <= i; back++ {
		if utf8.RuneStart(s[i-back]) {
			return i - back
		}
	}
	return min(i, len(s))
}
