// Package websocket follows the frames of a relayed WebSocket (RFC 6455), in
// order to record its messages. It never stands in for either end.
package websocket

import "encoding/binary"

const (
	finBit        = 0x80
	compressedBit = 0x40
	opcodeBits    = 0x0f
	controlBit    = 0x08
	maskBit       = 0x80
	maxHeader     = 14
	maxControl    = 125
)

type header struct {
	flags  byte
	masked bool
	key    [4]byte
	left   uint64 // payload that has not been seen
	seen   uint64
}

func (h *header) opcode() int   { return int(h.flags & opcodeBits) }
func (h *header) control() bool { return h.flags&controlBit != 0 }
func (h *header) final() bool   { return h.flags&finBit != 0 }

// A scanner splits a stream that arrives in arbitrary pieces into frames.
type scanner struct {
	header
	pending []byte // of a header
	inFrame bool
}

// scan calls visit with each run of payload in p. Every frame gets at least one
// call; seen is 0 in its first, and left is 0 in its last.
func (s *scanner) scan(p []byte, visit func(h *header, payload []byte)) {
	for len(p) > 0 {
		if !s.inFrame {
			had := len(s.pending)
			s.pending = append(s.pending, p[:min(len(p), maxHeader-had)]...)
			size := s.parse(s.pending)
			if size == 0 {
				return
			}
			p, s.pending, s.inFrame = p[size-had:], s.pending[:0], true
			if len(p) == 0 && s.left > 0 {
				return
			}
		}
		n := min(uint64(len(p)), s.left)
		s.left -= n
		visit(&s.header, p[:n])
		s.seen += n
		p, s.inFrame = p[n:], s.left > 0
	}
}

// parse returns the size of the header in p, or 0 if p is too short.
func (h *header) parse(p []byte) int {
	if len(p) < 2 {
		return 0
	}
	*h = header{flags: p[0], masked: p[1]&maskBit != 0, left: uint64(p[1] &^ maskBit)}
	size := 2
	switch h.left {
	case 126:
		size = 4
	case 127:
		size = 10
	}
	if len(p) < size || h.masked && len(p) < size+len(h.key) {
		return 0
	}
	switch size {
	case 4:
		h.left = uint64(binary.BigEndian.Uint16(p[2:]))
	case 10:
		h.left = binary.BigEndian.Uint64(p[2:])
	}
	if h.masked {
		size += copy(h.key[:], p[size:])
	}
	return size
}

// appendPayload appends a run of payload, unmasked.
func (h *header) appendPayload(dst, payload []byte) []byte {
	dst = append(dst, payload...)
	if h.masked {
		run := dst[len(dst)-len(payload):]
		for i := range run {
			run[i] ^= h.key[(h.seen+uint64(i))%4]
		}
	}
	return dst
}

func appendFrame(dst []byte, flags byte, payload []byte) []byte {
	switch n := len(payload); {
	case n < 126:
		dst = append(dst, flags, byte(n))
	case n <= 0xffff:
		dst = binary.BigEndian.AppendUint16(append(dst, flags, 126), uint16(n))
	default:
		dst = binary.BigEndian.AppendUint64(append(dst, flags, 127), uint64(n))
	}
	return append(dst, payload...)
}
