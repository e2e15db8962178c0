package sniff

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
)

func TestClassify(t *testing.T) {
	for text, want := range map[string]Protocol{
		"\x16": Unsure, "\x16\x03": TLS, "\x16\x00": Other, "PRI * HTTP/2.0\r\n": Unsure, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n": HTTP2,
		"GE": Unsure, "GET /a b": Unsure, "\r\n": Unsure, "\r\nget /a b HTTP/1.0\n": HTTP1, "P / HTTP/1.1\r\n": HTTP1,
		"GET /\r\n": Other, "SSH-2.0-x\r\n": Other, "OPTIONS / RTSP/1.0\r\n": Other, "\x00": Other, "{\"a\"": Other,
	} {
		if got := Classify([]byte(text)); got != want {
			t.Errorf("%q: got %d, want %d", text, got, want)
		}
	}
}

// tape is a connection that plays some bytes and keeps those written to it.
type tape struct {
	net.Conn
	in  io.Reader
	out []byte
}

func (c *tape) Read(p []byte) (int, error) { return c.in.Read(p) }
func (c *tape) Write(p []byte) (int, error) {
	c.out = append(c.out, p...)
	return len(p), nil
}

func helloFor(cfg *tls.Config) []byte {
	conn := &tape{in: bytes.NewReader(nil)}
	_ = tls.Client(conn, cfg).Handshake()
	return conn.out
}

func fragment(hello []byte, size int) (records []byte) {
	for part := range slices.Chunk(hello[recordHeader:], size) {
		records = append(append(records, handshakeRecord, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return records
}

func readHello(data []byte) (Hello, error) {
	return ReadHello(func(n int) ([]byte, error) {
		if n > len(data) {
			return nil, io.EOF
		}
		return data[:n], nil
	})
}

func TestHelloInAnyNumberOfRecords(t *testing.T) {
	hello := helloFor(&tls.Config{ServerName: "a.test", NextProtos: []string{"h2", "x"}})
	for _, size := range []int{1, 3, 100, 1 << 14} {
		got, err := readHello(fragment(hello, size))
		if err != nil || got.ServerName != "a.test" || !slices.Equal(got.Protocols, []string{"h2", "x"}) {
			t.Errorf("records of %d: %+v, %v", size, got, err)
		}
	}
}

func TestHelloWithTwoNamesIsRefused(t *testing.T) {
	// The ALPN extension is turned into a second server name of the same length.
	hello := helloFor(&tls.Config{ServerName: "a.test", NextProtos: []string{"12345678"}})
	hello = bytes.Replace(hello, []byte("\x00\x10\x00\x0b\x00\x09\x0812345678"), []byte("\x00\x00\x00\x0b\x00\x09\x00\x00\x06b.test"), 1)
	if got, err := readHello(hello); !errors.Is(err, ErrHello) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// FuzzHello holds that we never judge one name while crypto/tls reads another.
func FuzzHello(f *testing.F) {
	small := []tls.CurveID{tls.X25519}
	f.Add(helloFor(&tls.Config{ServerName: "a.test", NextProtos: []string{"h2"}, CurvePreferences: small}))
	f.Add(fragment(helloFor(&tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12}), 50))
	f.Fuzz(func(t *testing.T, data []byte) {
		Classify(data)
		ours, err := readHello(data)
		if err != nil {
			return
		}
		_ = tls.Server(&tape{in: bytes.NewReader(data)}, &tls.Config{GetConfigForClient: func(theirs *tls.ClientHelloInfo) (*tls.Config, error) {
			if theirs.ServerName != ours.ServerName || !slices.Equal(theirs.SupportedProtos, ours.Protocols) {
				t.Fatalf("crypto/tls reads %q %q; we read %+v", theirs.ServerName, theirs.SupportedProtos, ours)
			}
			return nil, io.EOF
		}}).Handshake()
	})
}
