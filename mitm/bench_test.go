package mitm

import (
	"io"
	"strings"
	"testing"
)

// BenchmarkKeepAlive includes the client's and the origin's TLS, but only the proxy allocates.
func BenchmarkKeepAlive(b *testing.B) {
	w := newWorld(b, allow("api.test"), func(_ *world, cfg *Config) { cfg.Record = func(*Exchange) {} })
	ask := []byte("GET /v1/item?id=1 HTTP/1.1\r\nHost: api.test\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n")
	answer := []byte("HTTP/1.1 200 OK\r\nServer: bench\r\nContent-Type: text/plain\r\nContent-Length: 1024\r\n\r\n" + strings.Repeat("x", 1024))
	w.raw("api.test", 443, func(p *peer) {
		for buf := make([]byte, len(ask)); ; _, _ = p.Write(answer) {
			if _, err := io.ReadFull(p, buf); err != nil {
				return
			}
		}
	})
	p, buf := w.dial(connect, "api.test", 443), make([]byte, len(answer))
	b.ReportAllocs()
	for b.Loop() {
		must(p.Write(ask))
		must(io.ReadFull(p, buf))
	}
}
