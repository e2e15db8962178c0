package inject

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"io"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const (
	maxCodings = 4
	// maxZstdWindow is generous: RFC 9659 limits the content coding to 8 MiB.
	maxZstdWindow = 32 << 20
)

var decoders = map[string]func(io.Reader) (io.Reader, error){
	"gzip":    newGzip,
	"x-gzip":  newGzip,
	"deflate": newDeflate,
	"br":      func(r io.Reader) (io.Reader, error) { return brotli.NewReader(r), nil },
	"zstd": func(r io.Reader) (io.Reader, error) {
		// With a concurrency of one the decoder starts no goroutine, and needs no Close.
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	},
}

func newGzip(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }

// newDeflate also takes the bare stream that some servers send instead of zlib's.
func newDeflate(r io.Reader) (io.Reader, error) {
	br := bufio.NewReader(r)
	if h, err := br.Peek(2); err == nil && h[0]&0x0f == 8 && (int(h[0])<<8|int(h[1]))%31 == 0 {
		return zlib.NewReader(br)
	}
	return flate.NewReader(br), nil
}

// Codings lists the codings in a comma-separated value, and reports whether [Decode] can undo them all.
func Codings(value string) (codings []string, known bool) {
	for coding := range strings.SplitSeq(strings.ToLower(value), ",") {
		switch coding = strings.TrimSpace(coding); {
		case coding == "", coding == "identity", coding == "chunked":
		case decoders[coding] == nil, len(codings) == maxCodings:
			return nil, false
		default:
			codings = append(codings, coding)
		}
	}
	return codings, true
}

// Decode undoes codings, which are in the order applied. It may read from r.
func Decode(r io.Reader, codings []string) (io.Reader, error) {
	for _, coding := range slices.Backward(codings) {
		var err error
		if r, err = decoders[coding](r); err != nil {
			return nil, err
		}
	}
	return r, nil
}
