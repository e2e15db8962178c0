// Package http1 reads HTTP/1 messages without changing them. It finds where a
// message ends and whom it names, and says when another parser could disagree.
package http1

import (
	"bytes"
	"errors"
	"iter"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Errors from reading a head.
var (
	ErrTooLarge  = errors.New("the head is too large")
	ErrMalformed = errors.New("the first line is not HTTP/1")
)

// Values of [Head.Length] that are not a number of bytes.
const (
	Chunked    = -1
	UntilClose = -2
	Undeclared = -3 // no field frames the body
)

// A Head is a start line and its fields. Text is the truth; the rest is read from it.
type Head struct {
	Text string

	Method, Target string // of a request
	Status         int    // of a response
	Version        string

	Hosts   []string // the value of each Host field
	Length  int64    // as the fields declare it
	Coded   bool     // it has a transfer coding other than chunked
	Upgrade string
	Close   bool // the sender will not use the connection again
	// Ambiguous says why parsers could disagree on the message's end or host, if they could.
	Ambiguous string
	// Irregular marks harmless bad syntax, after which a connection is not worth trusting.
	Irregular bool

	target, fields int // offsets in Text
	host           [1]string
}

// A Field is one header line, with any lines folded under it.
type Field struct {
	Name, Value string // with no space around them
	Line        string // with its line end
}

// Is compares the field's name with a lower-case one.
func (f Field) Is(name string) bool {
	return len(f.Name) == len(name) && strings.EqualFold(f.Name, name)
}

// A Source is buffered input.
type Source interface {
	Buffered() []byte
	Discard(n int)
	Fill() error
}

// ReadHead consumes a head of at most limit bytes, with any blank lines before it.
func ReadHead(src Source, limit int) (string, error) {
	start, scanned := 0, 0
	for {
		p := src.Buffered()
		for start == scanned && start < len(p) && (p[start] == '\r' || p[start] == '\n') {
			start++
			scanned++
		}
		for {
			i := bytes.IndexByte(p[scanned:], '\n')
			if i < 0 {
				break
			}
			scanned += i + 1
			if line := p[start:scanned]; scanned <= limit && (bytes.HasSuffix(line, []byte("\n\r\n")) || bytes.HasSuffix(line, []byte("\n\n"))) {
				text := string(p[:scanned])
				src.Discard(scanned)
				return text, nil
			}
		}
		if scanned = len(p); scanned >= limit {
			return "", ErrTooLarge
		}
		if err := src.Fill(); err != nil {
			return "", err
		}
	}
}

// ParseRequest reads the head of a request. The target may hold any bytes.
func ParseRequest(text string) (*Head, error) {
	h := &Head{Text: text}
	line, at := h.startLine()
	first, last := strings.IndexByte(line, ' '), strings.LastIndexByte(line, ' ')
	if first < 0 || first == last {
		return nil, ErrMalformed
	}
	h.Method, h.Target, h.Version = line[:first], strings.Trim(line[first:last], " \t"), line[last+1:]
	if !IsToken(h.Method) || h.Target == "" || !isVersion(h.Version) {
		return nil, ErrMalformed
	}
	h.target = at + first + strings.Index(line[first:], h.Target)
	h.Irregular = len(h.Target) != last-first-1 || strings.ContainsAny(h.Target, " \t") || h.Version[5] != '1'
	h.readFields()
	if h.Length == UntilClose && h.Ambiguous == "" {
		h.Ambiguous = "its Transfer-Encoding does not end in chunked"
	}
	return h, nil
}

// ParseResponse reads the head of a response.
func ParseResponse(text string) (*Head, error) {
	h := &Head{Text: text}
	line, _ := h.startLine()
	version, rest, _ := strings.Cut(line, " ")
	code, _, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	status, err := strconv.Atoi(code)
	if !isVersion(version) || err != nil || len(code) != 3 || status < 100 {
		return nil, ErrMalformed
	}
	h.Version, h.Status = version, status
	h.readFields()
	return h, nil
}

func (h *Head) startLine() (line string, at int) {
	rest := strings.TrimLeft(h.Text, "\r\n")
	at = len(h.Text) - len(rest)
	line, rest, _ = strings.Cut(rest, "\n")
	h.fields = len(h.Text) - len(rest)
	return strings.TrimRight(line, "\r \t"), at
}

// IsToken reports whether s may be a method or a field's name.
func IsToken(s string) bool { return httpguts.ValidHeaderFieldName(s) }

func isVersion(s string) bool {
	return len(s) == 8 && strings.EqualFold(s[:5], "HTTP/") && isDigit(s[5]) && s[6] == '.' && isDigit(s[7])
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// IsOld reports whether the sender speaks HTTP/1.0, which has no chunks and no interim responses.
func (h *Head) IsOld() bool { return h.Version[5:] < "1.1" }

// Fields yields the fields in order.
func (h *Head) Fields() iter.Seq[Field] { return Fields(h.Text[h.fields:]) }

// Fields yields the fields in text, up to its end or a blank line.
func Fields(text string) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		for rest := text; rest != "" && rest != "\n" && rest != "\r\n"; {
			end := lineEnd(rest)
			for end < len(rest) && (rest[end] == ' ' || rest[end] == '\t') {
				end += lineEnd(rest[end:])
			}
			name, value, _ := strings.Cut(rest[:end], ":")
			if !yield(Field{trim(name), trim(value), rest[:end]}) {
				return
			}
			rest = rest[end:]
		}
	}
}

func lineEnd(s string) int {
	if i := strings.IndexByte(s, '\n'); i >= 0 {
		return i + 1
	}
	return len(s)
}

func trim(s string) string {
	for s != "" && isSpace(s[0]) {
		s = s[1:]
	}
	for s != "" && isSpace(s[len(s)-1]) {
		s = s[:len(s)-1]
	}
	return s
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

// Get returns the value of the first field that has the lower-case name.
func (h *Head) Get(name string) string {
	for f := range h.Fields() {
		if f.Is(name) {
			return f.Value
		}
	}
	return ""
}

// BodyLength returns the length of a message's body: a count, Chunked or
// UntilClose. For a response, method is that of its request (RFC 9112, section 6.3).
func (h *Head) BodyLength(method string) int64 {
	switch {
	case h.Status == 0 && h.Length == Undeclared:
		return 0
	case h.Status == 0:
		return h.Length
	case h.Status < 200, h.Status == 204, h.Status == 304, method == "HEAD", method == "CONNECT" && h.Status < 300:
		return 0
	case h.Length == Undeclared:
		return UntilClose
	}
	return h.Length
}
