package http1

import (
	"bytes"
	"errors"
	"io"
	"strconv"
)

// ErrChunk is chunk framing that parsers could read in different ways.
var ErrChunk = errors.New("the chunk framing is malformed")

const (
	maxChunkLine = 16 << 10
	maxTrailer   = 256 << 10
)

type bodyState uint8

const (
	inData bodyState = iota
	atDataEnd
	atSize
	inTrailer
	finished
)

// A Body reads a message's body in pieces, straight from its source's buffer.
type Body struct {
	// Raw keeps the chunk framing in what Next returns.
	Raw bool

	src     Source
	length  int64
	state   bodyState
	left    int64 // of the body or the chunk
	trailer []byte
}

// NewBody returns the reader of a body whose length is from [Head.BodyLength].
func NewBody(src Source, length int64) Body {
	b := Body{src: src, length: length, left: length}
	switch length {
	case 0:
		b.state = finished
	case Chunked:
		b.state = atSize
	}
	return b
}

// Ready reports whether some of the body has arrived.
func (b *Body) Ready() bool { return len(b.src.Buffered()) > 0 }

// Trailer returns the lines of the trailer, once the body has ended.
func (b *Body) Trailer() string { return string(b.trailer) }

// GiveUp stops following the framing: the body is now all that the source has.
func (b *Body) GiveUp() { b.length, b.state = UntilClose, inData }

// Next returns as much of the body as has arrived, waiting only if none has. The
// bytes are valid until the source is next filled. Only the last piece can be empty.
func (b *Body) Next() (p []byte, last bool, err error) {
	for b.state != finished {
		if p, err = b.take(); len(p) > 0 {
			break // an error will be met again
		}
		if err != nil {
			return nil, false, err
		}
		if b.state == finished {
			break
		}
		switch err := b.src.Fill(); {
		case errors.Is(err, io.EOF) && b.length == UntilClose:
			b.state = finished
		case errors.Is(err, io.EOF):
			return nil, false, io.ErrUnexpectedEOF
		case err != nil:
			return nil, false, err
		}
	}
	return p, b.state == finished, nil
}

func (b *Body) take() ([]byte, error) {
	in := b.src.Buffered()
	switch b.length {
	case Chunked:
		return b.takeChunks(in)
	case UntilClose:
	default:
		in = in[:min(int64(len(in)), b.left)]
		if b.left -= int64(len(in)); b.left == 0 {
			b.state = finished
		}
	}
	b.src.Discard(len(in))
	return in, nil
}

// takeChunks consumes data and whole lines of framing. Unless Raw is set, it
// packs the data at the front of in, over the framing.
func (b *Body) takeChunks(in []byte) (out []byte, err error) {
	used, packed := 0, 0
	for used < len(in) && b.state != finished {
		if b.state == inData {
			n := int(min(int64(len(in)-used), b.left))
			if !b.Raw {
				packed += copy(in[packed:], in[used:used+n])
			}
			used += n
			if b.left -= int64(n); b.left == 0 {
				b.state = atDataEnd
			}
			continue
		}
		var n int
		if n, err = b.takeLine(in[used:]); n == 0 {
			break
		}
		used += n
	}
	b.src.Discard(used)
	if b.Raw {
		return in[:used], err
	}
	return in[:packed], err
}

// takeLine reads one line of framing, and returns 0 if it is bad or has not all arrived.
func (b *Body) takeLine(in []byte) (int, error) {
	limit := maxChunkLine
	switch b.state {
	case atDataEnd:
		limit = len("\r\n")
	case inTrailer:
		limit = maxTrailer - len(b.trailer) + len("\r\n")
	}
	end := bytes.IndexByte(in[:min(len(in), limit)], '\n')
	if end < 0 && len(in) < limit {
		return 0, nil
	}
	if end < 1 || bytes.IndexByte(in[:end], '\r') != end-1 {
		return 0, ErrChunk
	}
	switch line := in[:end-1]; {
	case b.state == atDataEnd:
		b.state = atSize
	case b.state == inTrailer && len(line) == 0:
		b.state = finished
	case b.state == inTrailer:
		b.trailer = append(b.trailer, in[:end+1]...)
	default:
		digits, _, _ := bytes.Cut(line, []byte(";"))
		size, err := strconv.ParseUint(string(bytes.TrimRight(digits, " \t")), 16, 63)
		if err != nil {
			return 0, ErrChunk
		}
		if b.left, b.state = int64(size), inData; size == 0 {
			b.state = inTrailer
		}
	}
	return end + 1, nil
}

// ChunkHeader returns the line that begins a chunk of n bytes.
func ChunkHeader(n int) string { return strconv.FormatInt(int64(n), 16) + "\r\n" }

// LastChunk returns what ends a chunked body.
func LastChunk(trailer string) string { return "0\r\n" + trailer + "\r\n" }
