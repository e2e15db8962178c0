package tunnel

import (
	"bytes"
	"io"
	"net"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

func listen(t *testing.T) net.Listener {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return ln
}

func TestHalfCloseCrossesAndTheEndClosesAll(t *testing.T) {
	defer goleak.VerifyNone(t)
	var group sync.WaitGroup
	defer group.Wait()
	server, front := listen(t), listen(t)
	defer server.Close()
	group.Go(func() {
		for {
			conn, err := server.Accept()
			if err != nil {
				return
			}
			group.Go(func() {
				defer conn.Close()
				request, _ := io.ReadAll(conn)
				_, _ = conn.Write(request)
			})
		}
	})
	a, b := net.Pipe()
	outer, _ := Open(Stdio{a, a}, true)
	inner, _ := Open(Stdio{b, b}, false)
	defer inner.Close()
	group.Go(func() { outer.Forward(front, server.Addr().String()) })
	group.Go(func() { inner.Serve(func(name string) (net.Conn, error) { return net.Dial("tcp", name) }) })

	var conns [2]net.Conn
	for i := range conns {
		var err error
		if conns[i], err = net.Dial("tcp", front.Addr().String()); err != nil {
			t.Fatal(err)
		}
		defer conns[i].Close()
	}
	idle, busy := conns[0], conns[1].(*net.TCPConn)
	sent := bytes.Repeat([]byte("0123456789"), 200_000)
	_, _ = busy.Write(sent)
	_ = busy.CloseWrite()
	if got, err := io.ReadAll(busy); !bytes.Equal(got, sent) {
		t.Errorf("%d of %d bytes came back: %v", len(got), len(sent), err)
	}
	outer.Close()
	if n, err := idle.Read(make([]byte, 1)); err == nil {
		t.Errorf("an idle connection read %d bytes after the end", n)
	}
}
