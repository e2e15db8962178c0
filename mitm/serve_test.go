package mitm

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/outlatch/outlatch/egress"
)

func TestNewRefusesABadConfig(t *testing.T) {
	ca := must(LoadOrCreateCA(t.TempDir()))
	for want, spoil := range map[string]func(*Config){
		"needs CA":                 func(c *Config) { c.CA = nil },
		"negative":                 func(c *Config) { c.Limits.Idle = -1 },
		`"ftp://u:xxxxx@p": write`: func(c *Config) { c.Upstream = must(url.Parse("ftp://u:password@p")) },
		"bad chained proxy":        func(c *Config) { c.Chain = &Chain{} },
	} {
		cfg := Config{CA: ca, Dialer: new(egress.Dialer), Identify: func(Peer) *Client { return nil }}
		spoil(&cfg)
		_, err := New(cfg)
		assertContains(t, fmt.Sprint(err), want)
	}
}

func TestRequestForTheProxyItselfDoesNotLoop(t *testing.T) {
	w := newWorld(t, nil)
	w.setPolicy(policyOf(w.port, "tcp://"+w.port))
	for _, target := range []string{"/", "http://" + w.port + "/"} {
		w.explicit().send("GET "+target+" HTTP/1.1\r\n\r\n").reply().assertGatewayError(t, 400, "protocol", "proxy port")
	}
	own := netip.MustParseAddrPort(w.port)
	w.dial(connect, own.Addr().String(), own.Port()).send(request(w.port, "/")).reply().assertGatewayError(t, 403, "denied", "loop")
	assertEqual(t, "dials", w.dialsTo(own.Addr().String()), 0)
}

func TestLocalHandler(t *testing.T) {
	t.Parallel()
	w := newWorld(t, nil, func(_ *world, cfg *Config) {
		cfg.Identify = func(Peer) *Client { return nil }
		cfg.Local = http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/ws" {
				echoWebSocket(rw, r)
				return
			}
			fmt.Fprintf(rw, "%s %s %s %s", r.RequestURI, r.RemoteAddr, r.Header.Get("Proxy-Authorization"), must(io.ReadAll(r.Body)))
		})
	})
	for _, target := range []string{"/graphql", "http://" + w.port + "/graphql"} {
		p := w.explicit()
		// What follows on the connection must not reach goproxy's own transport.
		p.send("POST " + target + " HTTP/1.1\r\nHost: x\r\nProxy-Authorization: Basic a\r\nContent-Length: 2\r\n\r\n{}" + request("no.test", "http://no.test/"))
		p.reply().assert(t, 200, "/graphql "+p.LocalAddr().String()+" Basic a {}")
		assertEqual(t, "what followed", p.rest(), "")
	}
	assertEchoes(t, dialWebSocket(t, &http.Client{Transport: new(http.Transport)}, "ws://"+w.port+"/ws", websocket.CompressionDisabled), "hello")
}

func TestBadInputOnTheProxyPort(t *testing.T) {
	t.Parallel()
	w := newWorld(t, allow("*"))
	for text, want := range map[string]string{
		"nonsense\r\n\r\n":                                          " 400 ",
		"GET ftp://a.test/ HTTP/1.1\r\n\r\n":                        "only http and https",
		"CONNECT a.test HTTP/1.1\r\n\r\n":                           "missing port",
		"\x05\x01\x00\x05\x03\x00\x01" + "\x00\x00\x00\x00\x00\x00": "\x05\x00\x05\x07",
		"\x05\x01\x00\x05\x01\x00\x09\x00\x00":                      "\x05\x00\x05\x08",
		"\x04\x01\x00\x50":                                          "",
		"\x16\x03\x01\x00\x01":                                      "",
	} {
		p := w.explicit().send(text)
		p.closeWrite()
		assertContains(t, p.rest(), want)
		x := w.denied()
		assertEqual(t, text, x.ErrorCode+" "+x.Sandbox, "protocol box")
	}
}

func TestHeadLimit(t *testing.T) {
	eachMix(t, func(t *testing.T, d door, clientH2, originH2 bool) {
		w := newWorld(t, allow("api.test"), withLimits(Limits{HeadSize: 4096}))
		big := strings.Repeat("h", 2500)
		w.web("api.test", originH2, func(rw http.ResponseWriter, _ *http.Request) { rw.Header()["X"] = []string{big, big} })
		c := w.httpClient(d, clientH2)
		get(t, c, "https://api.test/").assertGatewayError(t, 502, "limit", "4096")
		if !clientH2 { // an HTTP/2 client is told the limit, and keeps to it
			get(t, c, "https://api.test/", "A", big, "B", big).assertGatewayError(t, 431, "limit", "4096")
		}
	})
}

func TestStalledHeadIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, allow("api.test"), withLimits(Limits{Handshake: 200 * time.Millisecond}))
	w.dial(transparent, "api.test", 80).send("GET / HTTP/1.1\r\nHost: api").reply().assertGatewayError(t, 408, "limit")
}

func TestConnectionLimit(t *testing.T) {
	w := newWorld(t, allow("api.test"), withLimits(Limits{Connections: 2}))
	w.raw("api.test", 80, answerAll)
	first, _ := w.dial(connect, "api.test", 80), w.dial(connect, "api.test", 80)
	w.explicit().reply().assertGatewayError(t, 429, "limit", "2 open connections")
	assertEqual(t, "code", w.denied().ErrorCode, "limit")
	first.Close()
	w.eventually("a free place", func() bool { return w.proxy.Stats().Connections == 1 })
	w.dial(connect, "api.test", 80).send(request("api.test", "/")).reply().assert(t, 200, "ok")
}

func TestShutdownLetsTrafficFinish(t *testing.T) {
	eachMix(t, func(t *testing.T, d door, clientH2, originH2 bool) {
		w := newWorld(t, allow("dl.test"), withLimits(Limits{Drain: 2 * patience}))
		more := make(chan struct{})
		w.web("dl.test", originH2, func(rw http.ResponseWriter, _ *http.Request) {
			http.NewResponseController(rw).Flush()
			<-more
			_, _ = io.WriteString(rw, "whole")
		})
		resp := must(w.httpClient(d, clientH2).Get("https://dl.test/"))
		idle := w.dial(d, "dl.test", 443)
		w.wg.Go(w.stop)
		assertEqual(t, "idle connection", idle.rest(), "")
		close(more)
		readReply(t, resp).assert(t, 200, "whole")
		w.stop()
		assertEqual(t, "connections", w.proxy.Stats().Connections, 0)
	})
}

func TestShutdownCutsAndRecordsWhatIsLeft(t *testing.T) {
	files := descriptors()
	t.Run("traffic", func(t *testing.T) {
		w := newWorld(t, allow("dl.test", "tcp://dl.test:7"))
		w.raw("dl.test", 7, echo)
		w.web("dl.test", true, func(rw http.ResponseWriter, r *http.Request) {
			http.NewResponseController(rw).Flush()
			_, _ = io.Copy(rw, noise(1<<40))
		})
		w.dial(socks5, "dl.test", 7).send("x").expect("x")
		for _, h2 := range []bool{false, true} {
			defer must(w.httpClient(connect, h2).Get("https://dl.test/")).Body.Close()
		}
		w.stop()
		for _, x := range []*Exchange{w.exchange("/"), w.exchange("/"), w.tunnel()} {
			assertContains(t, x.Error, "shut down")
		}
	})
	for deadline := time.Now().Add(patience); descriptors() > files; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d descriptors leaked", descriptors()-files)
		}
	}
}
