package message

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/mitm"
)

// A few kilobytes can expand to gigabytes, and each coding multiplies that.
const (
	maxExpanded = 32 << 20
	maxCodings  = 4
)

// Wire returns the message as it was recorded.
func Wire(m mitm.Message) api.Message {
	out := api.Message{Head: m.Head, Body: m.Body, Cut: m.Cut}
	switch {
	case m.Cut && m.Size > int64(len(m.Body)):
		out.Note = fmt.Sprintf("only the first %d of the body's %d bytes were kept", len(m.Body), m.Size)
	case m.Cut:
		out.Note = "the body is incomplete"
	}
	return out
}

// Decode returns the message without chunk framing and content codings, with
// its head corrected to match. Trailers join the head's fields. A coding that
// cannot be undone stays, and the note says so.
func Decode(m mitm.Message) api.Message {
	out := Wire(m)
	if len(m.Body) == 0 { // as after HEAD, where the fields describe another body
		return out
	}
	note := func(text string) { out.Note = strings.TrimPrefix(out.Note+"; "+text, "; ") }
	head := ParseHead(m.Head)
	codings := slices.Concat(head.tokens("Content-Encoding"), head.tokens("Transfer-Encoding"))
	if len(codings) == 0 && !m.Cut {
		return out
	}

	if head.Chunked() {
		codings = codings[:len(codings)-1]
		body, trailers, whole := Dechunk(m.Body)
		if !whole && !m.Cut {
			note("the chunk framing is broken")
			return out
		}
		out.Body = body
		for _, f := range ParseHead(slices.Concat([]byte("\r\n"), trailers)).Fields() {
			head.lines = append(head.lines, f.Name+": "+f.Value+head.newline())
		}
	}
	for undone := 0; len(codings) > 0 && len(out.Body) > 0; undone++ {
		if undone == maxCodings {
			note("the body has too many content codings")
			break
		}
		coding := codings[len(codings)-1]
		body, err := expand(coding, out.Body)
		if err != nil && len(body) == 0 {
			note(fmt.Sprintf("the %q coding could not be undone: %v", coding, err))
			break
		}
		if len(body) > maxExpanded {
			body, out.Cut = body[:maxExpanded], true
			note(fmt.Sprintf("decoding stopped at %d MiB", maxExpanded>>20))
		} else if err != nil && !out.Cut {
			out.Cut = true
			note(fmt.Sprintf("the %s data is damaged: %v", coding, err))
		}
		out.Body, codings = body, codings[:len(codings)-1]
	}

	head.Remove("Transfer-Encoding")
	if len(codings) == 0 {
		head.Remove("Content-Encoding")
	} else {
		head.Set("Content-Encoding", strings.Join(codings, ", "))
	}
	head.Set("Content-Length", strconv.Itoa(len(out.Body)))
	out.Head = head.Bytes()
	return out
}

// Dechunk returns as much of a chunked body as is there, and what follows the last chunk.
func Dechunk(framed []byte) (body, trailers []byte, whole bool) {
	for {
		line, rest, ok := bytes.Cut(framed, []byte("\n"))
		digits, _, _ := bytes.Cut(line, []byte(";"))
		size, err := strconv.ParseUint(string(bytes.TrimSpace(digits)), 16, 62)
		switch {
		case !ok || err != nil:
			return body, nil, false
		case size == 0:
			return body, rest, true
		case size > uint64(len(rest)):
			return append(body, rest...), nil, false
		}
		body = append(body, rest[:size]...)
		if framed, ok = bytes.CutPrefix(bytes.TrimPrefix(rest[size:], []byte("\r")), []byte("\n")); !ok {
			return body, nil, false
		}
	}
}

// expand undoes one coding. It returns what came before an error, and at most
// one byte more than maxExpanded.
func expand(coding string, data []byte) ([]byte, error) {
	var r io.Reader
	var err error
	switch coding {
	case "identity":
		return data, nil
	case "gzip", "x-gzip":
		r, err = gzip.NewReader(bytes.NewReader(data))
	case "deflate": // some servers leave out the zlib wrapper
		if r, err = zlib.NewReader(bytes.NewReader(data)); err != nil {
			r, err = flate.NewReader(bytes.NewReader(data)), nil
		}
	case "br":
		r = brotli.NewReader(bytes.NewReader(data))
	case "zstd":
		d, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxExpanded))
		if err != nil {
			return nil, err
		}
		defer d.Close()
		r = d
	default:
		err = errors.New("it is not known")
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, maxExpanded+1))
}
