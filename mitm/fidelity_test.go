package mitm

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/egress"
)

const hostLine = "Host: site.test\r\n"

// A conversation is what the client and the origin send, in turn. It starts
// with the client; an empty turn lets the origin speak first.
type conversation struct {
	name   string
	turns  []string
	target bool // only a target is sent this
	closes bool // the origin closes after its last turn
	unread bool // it is not HTTP
}

func sends(name, request string) conversation {
	return conversation{name: name, turns: []string{request, okReply}}
}

func asks(name, line string) conversation { return sends(name, line+"\r\n"+hostLine+"\r\n") }

func carries(name, fields string) conversation {
	return sends(name, "GET / HTTP/1.1\r\n"+hostLine+fields+"\r\n")
}

func posts(name, fields, body string) conversation {
	return sends(name, "POST / HTTP/1.1\r\n"+hostLine+fields+"\r\n"+body)
}

func answers(name, response string) conversation {
	return conversation{name: name, turns: []string{request("site.test", "/"), response}}
}

func (c conversation) toTarget() conversation  { c.target = true; return c }
func (c conversation) thenClose() conversation { c.closes = true; return c }

const chunked = "Transfer-Encoding: chunked\r\n"

var conversations = []conversation{
	sends("header case", "GET / HTTP/1.1\r\nhOsT: site.test\r\nx-lower: a\r\nX-UPPER: b\r\n\r\n"),
	sends("header order", "GET / HTTP/1.1\r\nZ: 1\r\nA: 2\r\n"+hostLine+"M: 3\r\n\r\n"),
	posts("lower-case content-length", "content-length: 3\r\n", "abc"),
	carries("duplicate headers", "User-Agent: a\r\nX: 1\r\nUser-Agent: b\r\nX: 1\r\n"),
	carries("spaces round a value", "A:tight\r\nB:   wide \t \r\nC:\r\n"),
	carries("no User-Agent or Accept-Encoding", ""),
	carries("own Accept-Encoding", "Accept-Encoding: identity\r\n"),
	carries("folded header", "X-Long: a\r\n\tb\r\n"),
	carries("malformed header", "No colon here\r\nBad Name : x\r\n"),
	carries("bytes beyond ASCII in a header", "X: \xff\xfe\x01\r\n"),
	carries("hop-by-hop headers", "Connection: keep-alive, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nTE: gzip\r\n"),
	carries("large header", "Cookie: "+strings.Repeat("c", 100_000)+"\r\n"),
	asks("dot segments", "GET /a/../b/./c HTTP/1.1"),
	asks("doubled and encoded slashes", "GET //a//b/@acme%2fwidget HTTP/1.1"),
	asks("quotes and brackets", `GET /a%2fb/"<x>?q={|}#frag HTTP/1.1`),
	asks("bad escape", "GET /%zz?% HTTP/1.1"),
	asks("raw non-ASCII path", "GET /caf\xc3\xa9/\xff\x00 HTTP/1.1"),
	asks("spaces in the target", "GET /?id=1 OR 1=1 HTTP/1.1"),
	asks("extra spaces in the line", "GET  /  HTTP/1.1"),
	asks("unknown method", "PURGE / HTTP/1.1"),
	asks("lower-case method", "get / HTTP/1.1"),
	asks("asterisk form", "OPTIONS * HTTP/1.1"),
	sends("bare LF throughout", "GET / HTTP/1.1\nHost: site.test\n\n"),
	sends("GET with a body", "GET / HTTP/1.1\r\n"+hostLine+"Content-Length: 2\r\n\r\n{}"),
	posts("chunk sizes and extensions", chunked, "003;a=b\r\nabc\r\nA ;c=\"d\"\r\n0123456789\r\n000;end\r\n\r\n"),
	posts("request trailers", chunked+"Trailer: X-Sum\r\n", "1\r\na\r\n0\r\nX-Sum: 1\r\nx-unannounced: 2\r\n\r\n"),
	posts("large body", "Content-Length: 300000\r\n", strings.Repeat("0123456789", 30_000)),
	posts("the same length twice", "Content-Length: 1\r\nContent-Length: 1\r\n", "a"),
	posts("length and chunked", "Content-Length: 4\r\n"+chunked, "1\r\na\r\n0\r\n\r\n").toTarget(),
	posts("two lengths", "Content-Length: 1\r\nContent-Length: 3\r\n", "abc").toTarget(),
	posts("disguised Transfer-Encoding", "Transfer-Encoding : chunked\r\n", "0\r\n\r\nX").toTarget(),
	posts("malformed chunk", chunked, "1\r\na\r\nzz\r\n").toTarget(),
	sends("foreign Host", request("internal.example", "/")).toTarget(),
	sends("malformed Host", request("a b<c>", "/")).toTarget(),
	conversation{name: "HTTP/1.0", turns: []string{"GET / HTTP/1.0\r\n" + hostLine + "\r\n", "HTTP/1.0 200 OK\r\n\r\nuntil close"}}.thenClose(),
	conversation{name: "HTTP/1.0 with no Host", turns: []string{"GET / HTTP/1.0\r\n\r\n", "HTTP/1.0 200 OK\r\n\r\n"}}.thenClose(),
	{name: "HTTP/1.0 kept alive", turns: []string{
		"GET / HTTP/1.0\r\n" + hostLine + "Connection: Keep-Alive\r\n\r\n", "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 0\r\n\r\n",
		request("site.test", "/"), okReply}},
	{name: "Expect, accepted", turns: []string{
		"PUT / HTTP/1.1\r\n" + hostLine + "Expect: 100-Continue\r\nContent-Length: 4\r\n\r\n", "HTTP/1.1 100 Go on\r\n\r\n", "body", okReply}},
	{name: "Expect, refused", turns: []string{
		"PUT / HTTP/1.1\r\n" + hostLine + "Expect: 100-Continue\r\nContent-Length: 4\r\n\r\n", "HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n"}},
	{name: "answer before the body has ended", turns: []string{
		"PUT / HTTP/1.1\r\n" + hostLine + "Content-Length: 4\r\n\r\nbo", okReply, "dy", ""}},
	{name: "both bodies at once", turns: []string{
		"POST / HTTP/1.1\r\n" + hostLine + chunked + "\r\n1\r\na\r\n", "HTTP/1.1 200 OK\r\n" + chunked + "\r\n1\r\nA\r\n",
		"1\r\nb\r\n", "1\r\nB\r\n", "0\r\n\r\n", "0\r\n\r\n"}},
	{name: "early hints", turns: []string{request("site.test", "/"), "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n", "", okReply}},
	{name: "events", turns: []string{request("site.test", "/"), "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n" + chunked + "\r\n",
		"", "9\r\ndata: 1\n\n\r\n", "", "9\r\ndata: 2\n\n\r\n", "", "0\r\n\r\n"}},
	{name: "bodiless responses", turns: []string{
		request("site.test", "/"), "HTTP/1.1 204 No Content\r\n\r\n",
		request("site.test", "/"), "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
		"HEAD / HTTP/1.1\r\n" + hostLine + "\r\n", "HTTP/1.1 200 OK\r\n" + chunked + "\r\n",
		request("site.test", "/"), okReply}},
	{name: "WebSocket", turns: []string{
		"GET / HTTP/1.1\r\n" + hostLine + "connection: Upgrade\r\nupgrade: WebSocket\r\n\r\n",
		"HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\n\r\n\x81\x02hi", "\x81\x82abcd\x0e\x09", "\x88\x00"}},
	{name: "upgrade to another protocol", turns: []string{
		"POST / HTTP/1.1\r\n" + hostLine + "Connection: Upgrade\r\nUpgrade: tcp\r\n\r\n", "HTTP/1.1 101 UPGRADED\r\n\r\n", "in", "out"}},
	answers("no body, whatever the lengths say", "HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n"+chunked+"\r\n"),
	answers("gzip response", "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 4\r\n\r\n\x1f\x8b\x08\x00"),
	answers("odd status", "HTTP/1.1 299 Totally fine\r\nContent-Length: 0\r\n\r\n"),
	answers("no reason", "HTTP/1.1 200\r\nContent-Length: 0\r\n\r\n"),
	answers("response header case and order", "HTTP/1.1 200 OK\r\nz: 1\r\ncontent-LENGTH:0\r\nSet-Cookie: a\r\nA: 2\r\nset-cookie: b\r\n\r\n"),
	answers("response trailers", "HTTP/1.1 200 OK\r\n"+chunked+"\r\n02;x\r\nok\r\n0\r\ngrpc-status: 0\r\n\r\n"),
	answers("response with bare LF", "HTTP/1.1 200 OK\nContent-Length: 2\r\n\nok"),
	answers("response ended by close", "HTTP/1.1 200 OK\r\n\r\n"+strings.Repeat("x", 1_000_000)).thenClose(),
	answers("response with length and chunked", "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n"+chunked+"\r\n2\r\nok\r\n0\r\n\r\n").toTarget(),
	{name: "not HTTP", turns: []string{"PING\r\n", "+PONG\r\n"}, target: true, unread: true},
	{name: "binary", turns: []string{"\x00\x01\x02", "\x03"}, target: true, unread: true},
	{name: "a word with no line end", turns: []string{"hello", "there"}, target: true, unread: true},
	{name: "server speaks first", turns: []string{"", "220 ready\r\n", "EHLO a\r\n", "250 ok\r\n"}, target: true, unread: true},
}

// TestFidelity has each turn arrive, whole and unchanged, before the next is sent.
func TestFidelity(t *testing.T) {
	t.Parallel()
	ways := []struct {
		name string
		door door // none for the absolute form
		port uint16
	}{
		{"transparent", transparent, 80}, {"transparent TLS", transparent, 443},
		{"CONNECT", connect, 80}, {"CONNECT TLS", connect, 443}, {"SOCKS5 TLS", socks5, 443}, {"absolute form", "", 80},
	}
	for _, c := range conversations {
		for _, way := range ways {
			if c.unread && way.door == "" {
				continue
			}
			t.Run(c.name+"/"+way.name, func(t *testing.T) {
				t.Parallel()
				c.play(t, way.door, way.port)
			})
		}
	}
}

func (c conversation) play(t *testing.T, d door, port uint16) {
	rule := "site.test"
	if c.target {
		rule = "target site.test"
	}
	w := newWorld(t, allow(rule))
	origins := make(chan *peer, 8)
	w.raw("site.test", port, func(p *peer) {
		// The proxy may try a connection before it knows that it needs one.
		if c.turns[0] != "" {
			if _, err := p.in.Peek(1); err != nil {
				return
			}
		} else if secure, ok := p.Conn.(*tls.Conn); ok && secure.Handshake() != nil {
			return
		}
		origins <- p
		<-t.Context().Done()
	})
	var client, origin *peer
	switch {
	case d == "":
		client = w.explicit()
	case c.unread && port == 443:
		client = must(must(w.tryDial(d, "site.test", port)).startTLS(w.tlsClient("site.test")))
	default:
		client = w.dial(d, "site.test", port)
	}

	for i := 0; i < len(c.turns); i += 2 {
		if d == "" {
			go client.send(absoluteForm(c.turns[i]))
		} else {
			go client.send(c.turns[i])
		}
		if origin == nil {
			w.eventually("the origin's connection", func() bool { return len(origins) > 0 })
			origin = <-origins
		}
		origin.expect(c.turns[i])
		last := i == len(c.turns)-2
		go func() {
			if origin.send(c.turns[i+1]); last && c.closes {
				origin.Close()
			}
		}()
		client.expect(c.turns[i+1])
	}
	if !c.closes {
		client.closeWrite()
		origin.closeWrite()
	}
	assertEqual(t, "what followed", client.rest(), "")

	x := w.take(func(x *Exchange) bool { return !x.Open })
	assertEqual(t, "verdict", x.Verdict, egress.Allowed)
	assertEqual(t, "error", x.Error, "")
	assertEqual(t, "is a tunnel", x.Kind == egress.KindTunnel, c.unread)
	if len(c.turns) == 2 && !c.unread {
		assertEqual(t, "recorded request", string(x.Request.Head)+string(x.Request.Body), c.turns[0])
		assertEqual(t, "recorded response", string(x.Response.Head)+string(x.Response.Body), c.turns[1])
	}
}

// absoluteForm rewrites a request as a proxy's client would send it.
func absoluteForm(text string) string {
	line, rest, _ := strings.Cut(text, "\n")
	at := strings.IndexAny(line, "/*")
	if at < 0 || !strings.Contains(line, " HTTP/1.") {
		return text
	}
	end := line[len(strings.TrimSuffix(line, "\r")):] + "\n"
	return line[:at] + "http://site.test" + strings.TrimPrefix(line[at:], "*") + "\n" +
		"Proxy-Connection: keep-alive" + end + "proxy-authorization: Basic dTpw" + end + rest
}
