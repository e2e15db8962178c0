package http1

import (
	"cmp"
	"strconv"
	"strings"
	"unicode"
)

// readFields sets what the fields say about routing, framing and the connection.
func (h *Head) readFields() {
	h.Hosts, h.Length = h.host[:0], Undeclared
	var codings []string
	keepAlive := false
	for f := range h.Fields() {
		folded := lineEnd(f.Line) < len(f.Line)
		if folded || !IsToken(f.Name) || !strings.HasPrefix(f.Line, f.Name) || !strings.HasPrefix(f.Line[len(f.Name):], ":") {
			h.Irregular = true
			if hasBlankLine(f.Line) {
				h.doubt("a line of spaces could be read as the end of its head")
			}
			if resemblesCritical(f.Line) {
				h.doubt("a malformed line could be read as Host, Content-Length or Transfer-Encoding")
			}
		}
		switch {
		case f.Is("host"):
			h.Hosts = append(h.Hosts, f.Value)
		case f.Is("content-length"):
			h.readLength(f.Value)
		case f.Is("transfer-encoding"):
			// Folding the case would turn the Kelvin sign into a k.
			if strings.ContainsFunc(f.Value, func(r rune) bool { return r > unicode.MaxASCII }) {
				h.doubt("its Transfer-Encoding is not ASCII")
			}
			codings = append(codings, strings.Split(strings.ToLower(f.Value), ",")...)
		case f.Is("connection"):
			h.Close = h.Close || HasToken(f.Value, "close")
			keepAlive = keepAlive || HasToken(f.Value, "keep-alive")
		case f.Is("upgrade"):
			h.Upgrade = f.Value
		case h.Status == 0 && (f.Is("transfer_encoding") || f.Is("content_length")):
			h.doubt("a field with an underscore is a framing field to origins that follow CGI")
		}
	}
	h.Close = h.Close || h.IsOld() && !keepAlive
	if codings != nil {
		h.readCodings(codings)
	}
	h.checkLineEnds()
}

// Doubt returns why a response to the method is ambiguous, or "". One that can
// have no body ends with its head whatever its lengths say (RFC 9112, section 6.3).
func (h *Head) Doubt(method string) string {
	if h.Length != 0 && h.BodyLength(method) == 0 && !h.Irregular {
		return ""
	}
	return h.Ambiguous
}

func (h *Head) doubt(why string) { h.Ambiguous = cmp.Or(h.Ambiguous, why) }

func (h *Head) readLength(value string) {
	for item := range strings.SplitSeq(value, ",") {
		n, err := strconv.ParseUint(trim(item), 10, 63)
		switch {
		case err != nil:
			h.doubt("its Content-Length is not a number")
			h.Length = UntilClose
		case h.Length == Undeclared:
			h.Length = int64(n)
		case h.Length != int64(n):
			h.doubt("its Content-Length values differ")
			h.Length = UntilClose
		default:
			h.Irregular = true
		}
	}
}

func (h *Head) readCodings(codings []string) {
	if h.Length != Undeclared {
		h.doubt("it has both Content-Length and Transfer-Encoding")
	}
	if h.IsOld() {
		h.doubt("it has a Transfer-Encoding in HTTP/1.0")
	}
	for _, coding := range codings[:len(codings)-1] {
		if coding = trim(coding); coding != "gzip" && coding != "deflate" && coding != "compress" {
			h.doubt("its Transfer-Encoding has an unknown or repeated coding")
		}
	}
	h.Length = UntilClose
	if trim(codings[len(codings)-1]) == "chunked" {
		h.Length = Chunked
	}
	h.Coded = len(codings) > 1 || h.Length != Chunked && trim(codings[0]) != "identity"
}

// checkLineEnds looks for line ends that only some parsers see. A head whose
// every line ends in a bare LF is read either as we read it or not at all.
func (h *Head) checkLineEnds() {
	text := strings.TrimLeft(h.Text, "\r\n")
	pairs := strings.Count(text, "\r\n")
	if strings.Count(text, "\r") != pairs || strings.IndexByte(h.Text[h.fields:], 0) >= 0 {
		h.doubt("its head holds a bare CR or a NUL")
		h.Irregular = true
	}
	if strings.Count(text, "\n") == pairs {
		return
	}
	h.Irregular = true
	// Clients all take a bare LF for a line end; origins do not.
	if h.Status == 0 && (pairs > 0 || h.Length != Undeclared && h.Length != 0) {
		h.doubt("some of its lines end in a bare LF")
	}
}

func hasBlankLine(lines string) bool {
	for line := range strings.Lines(lines) {
		if strings.TrimSpace(line) == "" {
			return true
		}
	}
	return false
}

// resemblesCritical reports whether a lenient parser could take any of the
// lines for a field that routes or frames the message.
func resemblesCritical(lines string) bool {
	for line := range strings.Lines(lines) {
		name, _, _ := strings.Cut(line, ":")
		letters := strings.Map(func(r rune) rune {
			if r < 'a' || r > 'z' {
				return -1
			}
			return r
		}, strings.ToLower(name))
		if letters == "host" || strings.HasPrefix(letters, "contentlength") || strings.HasPrefix(letters, "transferencoding") {
			return true
		}
	}
	return false
}

// HasToken reports whether a comma-separated value holds the token.
func HasToken(value, token string) bool {
	for item := range strings.SplitSeq(value, ",") {
		if strings.EqualFold(trim(item), token) {
			return true
		}
	}
	return false
}
