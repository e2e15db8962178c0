package mitm

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/outlatch/outlatch/egress"
)

// behind returns a proxy whose only way out is the explicit port of another, which wants a password.
func behind(t *testing.T, scheme, password string) (inner, outer *world) {
	outer = newWorld(t, allow("tcp://site.test:1-8000", "198.18.0.9"), func(w *world, cfg *Config) {
		cfg.Identify = func(p Peer) *Client {
			if p.User != "me" || p.Password != "p@ss" {
				return nil
			}
			return w.client.Load()
		}
	})
	address := outer.port
	if scheme == "https" {
		ln := tls.NewListener(must(net.Listen("tcp", "127.0.0.1:0")), outer.tlsFor("127.0.0.1"))
		outer.closeLater(ln)
		address = ln.Addr().String()
		outer.accept(ln, func(p *peer) { pipe(p, outer.explicit()) })
	}
	inner = newWorld(t, allow("site.test", "tcp://site.test:25", "tcp://site.test:1"), func(_ *world, cfg *Config) {
		cfg.Roots, cfg.Upstream = outer.publicRoots, &url.URL{Scheme: scheme, Host: address, User: url.UserPassword("me", password)}
	})
	return inner, outer
}

func TestUpstreamProxyCarriesEveryProtocol(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"http", "https", "socks5"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			w, outer := behind(t, scheme, "p@ss")
			outer.web("site.test", true, func(rw http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/ws" {
					echoWebSocket(rw, r)
					return
				}
				fmt.Fprint(rw, r.Proto, r.Header.Get("Proxy-Authorization"))
			})
			outer.raw("site.test", 25, func(p *peer) { echo(p.send("220 hi\r\n")) })
			for _, url := range []string{"http://site.test/", "https://site.test/"} {
				get(t, w.httpClient(connect, false), url).assert(t, 200, "HTTP/1.1")
				get(t, w.httpClient(transparent, true), url).assert(t, 200, "HTTP/2.0")
				assertEchoes(t, dialWebSocket(t, w.httpClient(connect, false), url+"ws", websocket.CompressionDisabled), "hello")
			}
			w.dial(socks5, "site.test", 25).send("x").expect("220 hi\r\nx")
			if _, err := w.tryDial(connect, "site.test", 1); !strings.Contains(fmt.Sprint(err), " 502 ") {
				t.Errorf("a closed port: %v", err)
			}
			get(t, w.httpClient(connect, false), "http://no.test/").assertGatewayError(t, 403, "denied")
			w.assertUntouched("site.test")
			assertEqual(t, "the upstream proxy heard of no.test", strings.Contains(outer.dump(), "no.test"), false)
		})
	}
}

func TestUpstreamProxyThatRefusesOurCredentials(t *testing.T) {
	t.Parallel()
	for scheme, want := range map[string]string{"http": "407", "socks5": "password"} {
		w, _ := behind(t, scheme, "hunter2")
		for _, url := range []string{"http://site.test/", "https://site.test/"} {
			r := get(t, w.httpClient(connect, false), url)
			r.assertGatewayError(t, 502, "unreachable", want)
			assertEqual(t, "shows the password", strings.Contains(r.text+w.dump(), "hunter2"), false)
		}
	}
}

func TestStaticHostIsResolvedBeforeTheUpstreamProxy(t *testing.T) {
	w, outer := behind(t, "http", "p@ss")
	hosts := map[string][]netip.Addr{"site.test": {netip.MustParseAddr("198.18.0.9")}}
	w.setPolicy(egress.NewPolicy([]*egress.Rule{ruleOf("site.test")}, egress.Settings{Hosts: hosts}))
	outer.raw("198.18.0.9", 80, answerAll)
	get(t, w.httpClient(connect, false), "http://site.test/").assert(t, 200, "ok")
}
