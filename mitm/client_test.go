package mitm

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/proxy"
)

// A door is a way into the proxy.
type door string

const (
	transparent door = "transparent"
	connect     door = "connect"
	socks5      door = "socks5"
)

func eachDoor(t *testing.T, test func(*testing.T, door)) {
	t.Parallel()
	for _, d := range []door{transparent, connect, socks5} {
		t.Run(string(d), func(t *testing.T) {
			t.Parallel()
			test(t, d)
		})
	}
}

// eachMix runs a test with each version of HTTP on each side, through both kinds of port.
func eachMix(t *testing.T, test func(t *testing.T, d door, clientH2, originH2 bool)) {
	t.Parallel()
	name := map[bool]string{false: "h1", true: "h2"}
	for _, d := range []door{transparent, connect} {
		for _, mix := range [][2]bool{{false, false}, {false, true}, {true, false}, {true, true}} {
			t.Run(string(d)+"/"+name[mix[0]]+"-"+name[mix[1]], func(t *testing.T) {
				t.Parallel()
				test(t, d, mix[0], mix[1])
			})
		}
	}
}

// explicit connects to the proxy port.
func (w *world) explicit() *peer { return w.peer(must(net.Dial("tcp", w.port))) }

func (w *world) redirect(to netip.AddrPort) net.Conn {
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	defer ln.Close()
	near := must(net.Dial("tcp", ln.Addr().String()))
	far := must(ln.Accept())
	select {
	case w.redirected.conns <- disguised{far.(*net.TCPConn), net.TCPAddrFromAddrPort(to), far.RemoteAddr()}:
	case <-w.redirected.closed:
		far.Close()
	}
	return near
}

type forwarder func() net.Conn

func (f forwarder) Dial(_, _ string) (net.Conn, error) { return f(), nil }

func (w *world) tryDial(d door, host string, port uint16) (*peer, error) {
	if d == transparent {
		return w.peer(w.redirect(netip.AddrPortFrom(w.addr(host), port))), nil
	}
	address, p := net.JoinHostPort(host, strconv.Itoa(int(port))), w.explicit()
	if d == socks5 {
		_, err := must(proxy.SOCKS5("tcp", w.port, nil, forwarder(func() net.Conn { return p }))).Dial("tcp", address)
		return p, err
	}
	p.send("CONNECT " + address + " HTTP/1.1\r\nHost: " + address + "\r\n\r\n")
	if head := p.head(); !strings.HasPrefix(head, "HTTP/1.1 200 ") {
		return p, refusedConnect(head + p.rest())
	}
	return p, nil
}

type refusedConnect string

func (r refusedConnect) Error() string { return string(r) }

// dial connects through a door. On port 443 it also makes a TLS handshake.
func (w *world) dial(d door, host string, port uint16) *peer {
	w.t.Helper()
	p, err := w.tryDial(d, host, port)
	if err == nil && port == 443 {
		p, err = p.startTLS(&tls.Config{ServerName: host, RootCAs: w.gatewayRoots, NextProtos: []string{"http/1.1"}})
	}
	if err != nil {
		w.t.Fatalf("dial %s:%d: %v", host, port, err)
	}
	return p
}

func (w *world) httpClient(d door, h2 bool) *http.Client {
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: w.gatewayRoots}, DisableCompression: true, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!h2)
	transport.Protocols.SetHTTP2(h2)
	transport.Protocols.SetUnencryptedHTTP2(h2)
	if d == connect && !h2 {
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: w.port})
	} else {
		transport.DialContext = func(_ context.Context, _, address string) (net.Conn, error) { return w.dialAddress(d, address) }
	}
	w.t.Cleanup(transport.CloseIdleConnections)
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &http.Client{Transport: transport, Timeout: patience, CheckRedirect: noRedirects}
}

func (w *world) dialAddress(d door, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	return w.tryDial(d, host, must(parsePort(port)))
}

type reply struct {
	*http.Response
	text string
}

// fetch sends a request with fields given as name, value, name, value.
func fetch(t testing.TB, c *http.Client, method, url string, body io.Reader, fields ...string) reply {
	t.Helper()
	req := must(http.NewRequest(method, url, body))
	for i := 0; i < len(fields); i += 2 {
		if req.Header.Add(fields[i], fields[i+1]); fields[i] == "Host" {
			req.Host = fields[i+1]
		}
	}
	resp, err := c.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	return readReply(t, resp)
}

func get(t testing.TB, c *http.Client, url string, fields ...string) reply {
	t.Helper()
	return fetch(t, c, http.MethodGet, url, nil, fields...)
}

func readReply(t testing.TB, resp *http.Response) reply {
	t.Helper()
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatalf("after %.200q: %v", text, err)
	}
	return reply{resp, string(text)}
}

func (r reply) assert(t testing.TB, status int, text string) {
	t.Helper()
	if r.StatusCode != status || r.text != text {
		t.Errorf("got %d %.500q, want %d %.500q", r.StatusCode, r.text, status, text)
	}
}

func (r reply) assertGatewayError(t testing.TB, status int, code string, parts ...string) {
	t.Helper()
	if got := r.Header.Get("X-Outlatch-Error"); r.StatusCode != status || got != code {
		t.Errorf("got %d %q, want %d %q: %s", r.StatusCode, got, status, code, r.text)
	}
	assertContains(t, r.text, append(parts, "outlatch gateway")...)
}

func (p *peer) Read(b []byte) (int, error) { return p.in.Read(b) }

func (p *peer) send(text string) *peer {
	_, _ = io.WriteString(p.Conn, text)
	return p
}

func (p *peer) read(n int) string {
	b := make([]byte, n)
	n, _ = io.ReadFull(p.in, b)
	return string(b[:n])
}

func (p *peer) expect(want string) {
	p.w.t.Helper()
	assertEqual(p.w.t, "bytes", p.read(len(want)), want)
}

// head reads up to a blank line, and returns "" if the connection ends first.
func (p *peer) head() (text string) {
	for !strings.HasSuffix(text, "\r\n\r\n") {
		line, err := p.in.ReadString('\n')
		if err != nil {
			return ""
		}
		text += line
	}
	return text
}

// rest reads until the other end closes.
func (p *peer) rest() string {
	b, err := io.ReadAll(p.in)
	if isTimeout(err) {
		p.w.t.Errorf("the connection stayed open after %.200q", b)
	}
	return string(b)
}

func (p *peer) reply() reply {
	p.w.t.Helper()
	resp, err := http.ReadResponse(p.in, nil)
	if err != nil {
		p.w.t.Fatalf("%v; the records are:\n%s", err, p.w.dump())
	}
	return readReply(p.w.t, resp)
}

func (p *peer) closeWrite() { _ = p.Conn.(interface{ CloseWrite() error }).CloseWrite() }

func (p *peer) reset() {
	conn := p.Conn
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if inner, ok := conn.(*peer); ok {
		conn = inner.Conn
	}
	_ = conn.(*net.TCPConn).SetLinger(0)
	conn.Close()
}

func (p *peer) startTLS(cfg *tls.Config) (*peer, error) {
	conn := tls.Client(p, cfg)
	return p.w.peer(conn), conn.Handshake()
}

func request(host, path string) string {
	return "GET " + path + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n"
}

const okReply = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

// answerAll is an origin that says ok to each head.
func answerAll(p *peer) {
	for p.head() != "" {
		p.send(okReply)
	}
}

func echo(p *peer) { _, _ = io.Copy(p.Conn, p.in) }

func (w *world) tlsClient(name string) *tls.Config {
	return &tls.Config{ServerName: name, RootCAs: w.gatewayRoots}
}

// pipe joins two connections until either ends.
func pipe(a, b *peer) {
	a.w.wg.Go(func() {
		_, _ = io.Copy(a.Conn, b.in)
		a.Close()
	})
	_, _ = io.Copy(b.Conn, a.in)
	b.Close()
}
