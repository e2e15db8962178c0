// Package sniff tells protocols apart by a connection's first bytes, without consuming them.
package sniff

import (
	"bytes"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2"
)

// A Protocol is what a client has begun to speak.
type Protocol int

// The protocols. Unsure means that more bytes are needed.
const (
	Unsure Protocol = iota
	TLS
	HTTP1
	HTTP2
	Other
)

const maxMethod = 256

// Classify names the protocol that starts with p.
func Classify(p []byte) Protocol {
	switch {
	case bytes.HasPrefix(p, []byte{handshakeRecord, 3}):
		return TLS
	case bytes.HasPrefix(p, []byte(http2.ClientPreface)):
		return HTTP2
	case bytes.HasPrefix([]byte(http2.ClientPreface), p), len(p) == 1 && p[0] == handshakeRecord:
		return Unsure
	}
	line, _, whole := bytes.Cut(bytes.TrimLeft(p, "\r\n"), []byte("\n"))
	method, rest, _ := bytes.Cut(line, []byte(" "))
	if len(method) > maxMethod || len(line) > 0 && !httpguts.ValidHeaderFieldName(string(method)) {
		return Other
	}
	if !whole {
		return Unsure
	}
	rest = bytes.TrimRight(rest, "\r \t")
	if last := bytes.LastIndexByte(rest, ' '); last > 0 && len(rest)-last == len(" HTTP/1.1") && bytes.EqualFold(rest[last+1:last+6], []byte("HTTP/")) {
		return HTTP1
	}
	return Other
}

// Promising reports whether bytes that Classify is unsure of begin as a request with a usual method does.
func Promising(p []byte) bool {
	p = bytes.TrimLeft(p, "\r\n")
	for _, start := range []string{"GET ", "HEAD ", "POST ", "PUT ", "DELETE ", "OPTIONS ", "PATCH ", "TRACE ", "CONNECT ", "PRI "} {
		if n := min(len(p), len(start)); n > 0 && string(p[:n]) == start[:n] {
			return true
		}
	}
	return false
}
