// Package message reads, decodes and edits recorded HTTP/1 messages as text.
// Unlike net/http it accepts anything, and keeps every byte that it is not
// asked to change.
package message

import (
	"bytes"
	"slices"
	"strings"
)

// A Head is a start line and its fields.
type Head struct {
	lines []string // each with its line ending and its continuation lines
	blank string
}

// A Field is one header, with its value trimmed.
type Field struct{ Name, Value string }

// Split divides a message after its blank line. Without one, all is head.
func Split(raw []byte) (head, body []byte) {
	end := 0
	for line := range bytes.Lines(raw) {
		if end += len(line); isBlank(string(line)) && end > len(line) {
			break
		}
	}
	return raw[:end], raw[end:]
}

func isBlank(line string) bool { return line == "\r\n" || line == "\n" }

// ParseHead parses text, and completes it if it lacks its ending.
func ParseHead(text []byte) *Head {
	h := &Head{}
	for line := range strings.Lines(string(text)) {
		if !strings.HasSuffix(line, "\n") {
			line = strings.TrimSuffix(line, "\r") + h.newline()
		}
		switch n := len(h.lines); {
		case n > 0 && isBlank(line):
			h.blank = line
			return h
		case n > 1 && (line[0] == ' ' || line[0] == '\t'):
			h.lines[n-1] += line
		default:
			h.lines = append(h.lines, line)
		}
	}
	if h.blank = h.newline(); len(h.lines) == 0 {
		h.lines = []string{h.blank}
	}
	return h
}

func (h *Head) newline() string {
	if len(h.lines) > 0 && !strings.HasSuffix(h.lines[0], "\r\n") {
		return "\n"
	}
	return "\r\n"
}

// Bytes returns the head with its blank line.
func (h *Head) Bytes() []byte { return []byte(strings.Join(h.lines, "") + h.blank) }

// Start returns the parts of the start line: method, target and version, or
// version, status and reason.
func (h *Head) Start() (first, second, third string) {
	first, rest, _ := strings.Cut(strings.TrimRight(h.lines[0], "\r\n"), " ")
	if i := strings.LastIndex(rest, " HTTP/"); i >= 0 && !strings.HasPrefix(first, "HTTP/") {
		return first, rest[:i], rest[i+1:] // a target may hold spaces
	}
	second, third, _ = strings.Cut(rest, " ")
	return first, second, third
}

// SetStart replaces the start line.
func (h *Head) SetStart(first, second, third string) {
	h.lines[0] = strings.TrimSuffix(first+" "+second+" "+third, " ") + h.newline()
}

func parseField(line string) Field {
	name, value, _ := strings.Cut(line, ":")
	value = strings.Trim(value, " \t\r\n")
	if strings.Contains(value, "\n") {
		value = strings.Join(strings.Fields(value), " ")
	}
	return Field{strings.TrimRight(name, " \t\r\n"), value}
}

// Fields returns the fields in order.
func (h *Head) Fields() []Field {
	fields := make([]Field, len(h.lines)-1)
	for i, line := range h.lines[1:] {
		fields[i] = parseField(line)
	}
	return fields
}

// Values returns the value of each field of that name, in any case.
func (h *Head) Values(name string) []string {
	var values []string
	for _, line := range h.lines[1:] {
		if f := parseField(line); strings.EqualFold(f.Name, name) {
			values = append(values, f.Value)
		}
	}
	return values
}

// Get returns the value of the first field of that name.
func (h *Head) Get(name string) string {
	if values := h.Values(name); len(values) > 0 {
		return values[0]
	}
	return ""
}

// Set leaves one field of that name, in the place and spelling of the first.
func (h *Head) Set(name, value string) {
	found := false
	h.Rewrite(name, func(string) (string, bool) {
		first := !found
		found = true
		return value, first
	})
	if !found {
		h.lines = append(h.lines, name+": "+value+h.newline())
	}
}

// Remove drops every field of that name.
func (h *Head) Remove(name string) {
	h.Rewrite(name, func(string) (string, bool) { return "", false })
}

// Rewrite passes each field of that name through change. A field whose value
// stays the same keeps its bytes.
func (h *Head) Rewrite(name string, change func(old string) (value string, keep bool)) {
	for i := 1; i < len(h.lines); i++ {
		f := parseField(h.lines[i])
		if !strings.EqualFold(f.Name, name) {
			continue
		}
		switch value, keep := change(f.Value); {
		case !keep:
			h.lines = slices.Delete(h.lines, i, i+1)
			i--
		case value != f.Value:
			h.lines[i] = f.Name + ": " + value + h.newline()
		}
	}
}

// tokens returns the items of a list field, in lower case.
func (h *Head) tokens(name string) []string {
	return strings.FieldsFunc(strings.ToLower(strings.Join(h.Values(name), ",")), func(r rune) bool {
		return r == ',' || r == ' ' || r == '\t'
	})
}

// Chunked reports whether the body has chunk framing.
func (h *Head) Chunked() bool {
	codings := h.tokens("Transfer-Encoding")
	return len(codings) > 0 && codings[len(codings)-1] == "chunked"
}
