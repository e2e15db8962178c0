package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// drip is a Source that gets step bytes at each Fill.
type drip struct {
	rest, buffered []byte
	step           int
}

func (d *drip) Buffered() []byte { return d.buffered }
func (d *drip) Discard(n int)    { d.buffered = d.buffered[n:] }

func (d *drip) Fill() error {
	if len(d.rest) == 0 {
		return io.EOF
	}
	n := min(d.step, len(d.rest))
	d.buffered, d.rest = append(d.buffered, d.rest[:n]...), d.rest[n:]
	return nil
}

type message struct {
	head          *Head
	body, trailer string
	left          int
}

func read(data []byte, step int, raw bool, parse func(string) (*Head, error)) (m message, err error) {
	src := &drip{rest: data, step: step}
	text, err := ReadHead(src, 1<<16)
	if err != nil {
		return m, err
	}
	if m.head, err = parse(text); err != nil {
		return m, err
	}
	body := NewBody(src, m.head.BodyLength("GET"))
	body.Raw = raw
	for last := false; !last; {
		var p []byte
		if p, last, err = body.Next(); err != nil {
			return m, err
		}
		m.body += string(p)
	}
	m.trailer, m.left = body.Trailer(), len(src.buffered)+len(src.rest)
	return m, nil
}

func TestFraming(t *testing.T) {
	const ambiguous = -100
	for fields, want := range map[string]int64{
		"":                       0,
		"Content-Length: 12\r\n": 12,
		"content-length:\t007 \r\nContent-Length: 7, 7\r\n": 7,
		"Transfer-Encoding: gzip, Chunked\r\n":              Chunked,
		"X-Content-Length : 1\r\n":                          0,
		"Transfer_Encoding: chunked\r\n":                    ambiguous,
		"Content-Length: -1\r\n":                            ambiguous,
		"Content-Length: 1_0\r\n":                           ambiguous,
		"Content-Length: 0x10\r\n":                          ambiguous,
		"Content-Length:\r\n":                               ambiguous,
		"Content-Length: 9223372036854775808\r\n":           ambiguous,
		"Content-Length:\r\n 1\r\n":                         ambiguous,
		" Content-Length: 1\r\n":                            ambiguous,
		"Content-Length\x0b: 1\r\n":                         ambiguous,
		"Content Length: 1\r\n":                             ambiguous,
		"Transfer-Encoding: chunked, gzip\r\n":              ambiguous,
		"Transfer-Encoding: chunked, chunked\r\n":           ambiguous,
		"Transfer-Encoding: \x0bchunked\r\n":                ambiguous,
		"Transfer-Encoding: chun\u212Aed\r\n":               ambiguous,
		"Transfer-Encoding: identity\r\n":                   ambiguous,
		"Transfer-Encoding\r\n : chunked\r\n":               ambiguous,
		"X: a\x00\r\n":                                      ambiguous,
		"X: a\r\n \r\nY: b\r\n":                             ambiguous,
	} {
		h, err := ParseRequest("POST / HTTP/1.1\r\n" + fields + "\r\n")
		if err != nil {
			t.Fatal(err)
		}
		got := h.BodyLength("")
		if h.Ambiguous != "" {
			got = ambiguous
		}
		if got != want {
			t.Errorf("%q: got %d, want %d", fields, got, want)
		}
	}
}

func TestMalformedChunks(t *testing.T) {
	for _, body := range []string{
		"1\na\r\n0\r\n\r\n", "1\r\na\n0\r\n\r\n", "1\r\nab\r\n0\r\n\r\n", "+1\r\na\r\n0\r\n\r\n", " 1\r\na\r\n0\r\n\r\n", "\r\n",
		"1;a\rb\r\na\r\n0\r\n\r\n", "8000000000000000\r\n", "0\r\nA: b\n\r\n", "1;" + strings.Repeat("x", maxChunkLine),
		"0\r\n" + strings.Repeat("A: b\r\n", maxTrailer/5),
	} {
		if _, err := read([]byte("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"+body), 999, true, ParseRequest); !errors.Is(err, ErrChunk) {
			t.Errorf("%.40q: got %v", body, err)
		}
	}
}

func TestEditKeepsWhatItDoesNotTouch(t *testing.T) {
	h, _ := ParseRequest("\r\nGET  http://a/b HTTP/1.1\r\nx:1\r\nDROP: a\r\n b\r\nhost:  a \r\n\r\n")
	got := h.WithTarget("/b").Replace("New: 1\r\n", "drop")
	if want := "\r\nGET  /b HTTP/1.1\r\nx:1\r\nhost:  a \r\nNew: 1\r\n\r\n"; got.Text != want || !slices.Equal(got.Hosts, []string{"a"}) {
		t.Errorf("got %q with hosts %q", got.Text, got.Hosts)
	}
	if h.Replace("", "absent") != h {
		t.Error("an edit that changed nothing made a copy")
	}
}

// checkSplits has a message read the same however it arrives, and come out as it went in.
func checkSplits(t *testing.T, data []byte, step uint8, parse func(string) (*Head, error)) (message, bool) {
	raw, err := read(data, len(data), true, parse)
	split, splitErr := read(data, int(step)+1, true, parse)
	decoded, decodedErr := read(data, int(step)+1, false, parse)
	if !errors.Is(splitErr, err) || !errors.Is(decodedErr, err) || raw.body != split.body || raw.left != split.left || raw.left != decoded.left {
		t.Fatalf("whole: %+v, %v; in pieces: %+v, %v; decoded: %+v, %v", raw, err, split, splitErr, decoded, decodedErr)
	}
	if err != nil {
		return message{}, false
	}
	if got := raw.head.Text + raw.body; got != string(data[:len(data)-raw.left]) {
		t.Fatalf("relayed %q", got)
	}
	edited := raw.head.Replace("X-New: 1\r\n", "proxy-authorization")
	if again, err := read([]byte(edited.Text+raw.body), len(data), true, parse); raw.head.Ambiguous == "" && len(data) < 1<<15 &&
		(err != nil || again.head.Text != edited.Text || again.body != raw.body) {
		t.Fatalf("after an edit: %+v, %v", again, err)
	}
	return decoded, raw.head.Ambiguous == ""
}

// FuzzRequest also holds that whenever we call a request unambiguous and net/http
// accepts it, the two agree on its host, its body and where it ends.
func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		"GET /a?b HTTP/1.1\r\nHost: a\r\n\r\nGET",
		"POST http://u@a:1/ HTTP/1.0\r\nContent-Length: 2\r\nProxy-Authorization: x\r\n y\r\n\r\nabc",
		"PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1;x\r\na\r\n0\r\nT: 1\r\n\r\n",
		"\r\nget * HTTP/1.1\nhost:a\n\n",
	} {
		f.Add([]byte(seed), uint8(2))
	}
	f.Fuzz(func(t *testing.T, data []byte, step uint8) {
		ours, clear := checkSplits(t, data, step, ParseRequest)
		if !clear {
			return
		}
		_, authority, _ := SplitURL(ours.head.Target)
		rest := bytes.NewReader(data)
		in := bufio.NewReader(rest)
		theirs, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		body, err := io.ReadAll(theirs.Body)
		if err == nil && (string(body) != ours.body || in.Buffered()+rest.Len() != ours.left) {
			t.Fatalf("net/http reads the body %q and leaves %d; we read %+v", body, in.Buffered()+rest.Len(), ours)
		}
		known := theirs.Host == "" || theirs.Host == authority || slices.Contains(ours.head.Hosts, theirs.Host)
		if !known && theirs.Method != http.MethodConnect && !strings.ContainsAny(authority, `%\`) {
			t.Fatalf("net/http reads the host %q; we read %q and %q", theirs.Host, authority, ours.head.Hosts)
		}
	})
}

func FuzzResponse(f *testing.F) {
	for _, seed := range []string{
		"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokH",
		"HTTP/1.0 299\n\nuntil close",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nA \r\n0123456789\r\n0\r\n\r\n",
		"HTTP/1.1 304 x\r\nContent-Length: 2\r\n\r\n",
	} {
		f.Add([]byte(seed), uint8(0))
	}
	f.Fuzz(func(t *testing.T, data []byte, step uint8) { checkSplits(t, data, step, ParseResponse) })
}
