package mitm

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outlatch/outlatch/egress"
)

// guarded has ok.test allowed and no.test not. When the test ends, no.test has
// seen nothing and ok.test still works.
func guarded(t *testing.T, rules ...string) *world {
	w := newWorld(t, append(rules, "ok.test"))
	w.web("no.test", true, says("canary"))
	w.web("ok.test", true, func(rw http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Host, "no.test") || r.TLS != nil && r.TLS.ServerName == "no.test" {
			t.Errorf("the shared server was asked for %s", r.Host)
		}
		if r.URL.Path == "/away" {
			http.Redirect(rw, r, "https://no.test/", http.StatusFound)
			return
		}
		says("ok")(rw, r)
	})
	t.Cleanup(func() {
		w.assertUntouched("no.test")
		w.dial(connect, "ok.test", 443).send(request("ok.test", "/")).reply().assert(t, 200, "ok")
	})
	return w
}

func (w *world) denied() *Exchange {
	w.t.Helper()
	return w.take(func(x *Exchange) bool { return x.Verdict == egress.Denied })
}

func TestDeniedHostIsNeitherResolvedNorDialled(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := guarded(t)
		switch _, err := w.tryDial(d, "no.test", 443); d {
		case transparent:
			get(t, w.httpClient(d, true), "https://no.test/x?y").assertGatewayError(t, 403, "denied", "--allow no.test")
		case connect:
			assertContains(t, err.Error(), " 403 ", "X-Outlatch-Error: denied", "--allow no.test")
		case socks5:
			assertContains(t, err.Error(), "not allowed")
		}
		x := w.denied()
		assertEqual(t, "host", x.Host, "no.test")
		assertEqual(t, "sandbox", x.Sandbox, "box")
		assertEqual(t, "code", x.ErrorCode, "denied")
		assertEqual(t, "status", x.Status, 0)
	})
}

func TestEmptyPolicyAllowsNothing(t *testing.T) {
	w := newWorld(t, nil)
	w.web("ok.test", false, says("ok"))
	get(t, w.httpClient(connect, false), "http://ok.test/").assertGatewayError(t, 403, "denied")
	w.assertUntouched("ok.test")
}

func TestHostIsMatchedInOneCanonicalForm(t *testing.T) {
	w := guarded(t, "*.ok.test", "deny no.ok.test")
	w.web("no.ok.test", false, says("canary"))
	for host, status := range map[string]int{
		"notok.test": 403, "ok.test.no.test": 403, "NO.ok.test": 403, "no.ok.test.": 403, "ok.test@no.test": 403,
		"[no.ok.test]": 400, "no.test\x00.ok.test": 400, "no.test%23.ok.test": 400, "no.test%3f.ok.test": 400,
		`no.test\@ok.test`: 400, "0xc6120101": 400, "ok.test:0": 400, "ok.test:99999": 400,
	} {
		got := w.explicit().send("GET http://" + host + "/ HTTP/1.1\r\n\r\n").reply().StatusCode
		assertEqual(t, "GET "+host, got, status)
		if got := w.explicit().send("CONNECT " + host + ":443 HTTP/1.1\r\n\r\n").reply().StatusCode; got != 400 && got != 403 {
			t.Errorf("CONNECT %q: got %d", host, got)
		}
	}
	w.assertUntouched("no.ok.test")
	w.explicit().send("GET http://OK.test.:80 HTTP/1.1\r\n\r\n").reply().assert(t, 200, "ok")
}

func TestEveryRequestIsJudgedByItsOwnHost(t *testing.T) {
	eachMix(t, func(t *testing.T, d door, clientH2, _ bool) {
		w := guarded(t)
		c := w.httpClient(d, clientH2)
		get(t, c, "https://ok.test/").assert(t, 200, "ok")
		get(t, c, "https://ok.test/", "Host", "no.test").assertGatewayError(t, 403, "denied")
		assertEqual(t, "host", w.denied().Host, "no.test")
	})
}

func TestNoOtherWayToNameADeniedHost(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := guarded(t)
		const line, host = "POST / HTTP/1.1\r\n", "Host: ok.test\r\n"
		hidden := request("no.test", "/")
		for text, status := range map[string]int{
			line + host + "Host: no.test\r\n\r\n":                                    403,
			"GET http://no.test/ HTTP/1.1\r\n" + host + "\r\n":                       403,
			"CONNECT no.test:443 HTTP/1.1\r\n" + host + "\r\n":                       403,
			line + host + "X: a\r\n Host: no.test\r\n\r\n":                           400,
			line + host + "X: a\rHost: no.test\r\n\r\n":                              400,
			line + host + "Content-Length: 3\r\n" + chunked + "\r\n0\r\n\r\n":        400,
			line + host + "Content-Length: 0\r\nContent-Length: 33\r\n\r\n" + hidden: 400,
			line + host + "Content-Length: +33\r\n\r\n" + hidden:                     400,
			line + host + "Transfer-Encoding: xchunked\r\n\r\n" + hidden:             400,
			line + host + "X: a\nContent-Length: 33\r\n\r\n" + hidden:                400,
			line + host + chunked + "\r\n2;\nxx\r\n0\r\n\r\n" + hidden:               400,
			"POST / HTTP/1.0\r\n" + host + chunked + "\r\n0\r\n\r\n":                 400,
		} {
			assertEqual(t, text, w.dial(d, "ok.test", 80).send(text).reply().StatusCode, status)
		}
	})
}

func TestServerNameInsideATunnelIsJudged(t *testing.T) {
	w := guarded(t)
	if _, err := must(w.tryDial(connect, "ok.test", 443)).startTLS(w.tlsClient("no.test")); err == nil {
		t.Error("the handshake succeeded")
	}
	assertEqual(t, "host", w.denied().Host, "no.test")
}

func TestNamingAnAllowedHostDoesNotOpenAnAddress(t *testing.T) {
	w := guarded(t)
	w.dial(transparent, "no.test", 80).send(request("ok.test", "/")).reply().assert(t, 200, "ok")
	must(must(w.tryDial(transparent, "no.test", 443)).startTLS(w.tlsClient("ok.test"))).send(request("ok.test", "/")).reply().assert(t, 200, "ok")
	w.dial(transparent, "no.test", 80).send("GET / HTTP/1.0\r\n\r\n").reply().assertGatewayError(t, 403, "denied")
	w.explicit().send("GET http://no.test/ HTTP/1.1\r\nHost: ok.test\r\n\r\n").reply().assertGatewayError(t, 403, "denied")
	w.explicit().send("GET http://ok.test/ HTTP/1.1\r\nHost: no.test\r\n\r\n").reply().assertGatewayError(t, 403, "denied")
}

func TestAllowingANameDoesNotOpenItsNeighbours(t *testing.T) {
	w := guarded(t, "tcp://ok.test:443")
	w.setAddr("a.no.test", w.addr("ok.test"))
	for _, url := range []string{"http://a.no.test/", "https://a.no.test/"} {
		get(t, w.httpClient(transparent, false), url).assertGatewayError(t, 403, "denied")
	}
	assertEqual(t, "dials", w.dialsTo("ok.test") <= 1, true) // a slow client's may be tried early
}

func TestHostNeverChoosesWhereATargetIsDialled(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := guarded(t, "target lab.test", "deny admin.lab.test")
		w.web("lab.test", false, func(rw http.ResponseWriter, r *http.Request) { says("lab as "+r.Host)(rw, r) })
		p := w.dial(d, "lab.test", 80)
		for _, host := range []string{"no.test", "ok.test", "127.0.0.1"} {
			p.send(request(host, "/")).reply().assert(t, 200, "lab as "+host)
		}
		assertNote(t, w.exchange("/"), "no rule allows")
		p.send(request("admin.lab.test", "/")).reply().assertGatewayError(t, 403, "denied", `"admin.lab.test"`)
	})
}

func TestRedirectIsRelayedAndNotFollowed(t *testing.T) {
	w := guarded(t)
	assertEqual(t, "status", get(t, w.httpClient(connect, false), "https://ok.test/away").StatusCode, 302)
	x := w.proxy.Replay(t.Context(), w.client.Load(), Origin{Host: "ok.test", Port: 443, TLS: true}, []byte(request("ok.test", "/away")))
	assertEqual(t, "replayed status", x.Status, 302)
}

func TestMethodAndPathRules(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := newWorld(t, allow("GET https://api.test/v1/*", "deny api.test/v1/admin"))
		w.raw("api.test", 443, answerAll)
		p := w.dial(d, "api.test", 443)
		for line, status := range map[string]int{
			"GET /v1/a": 200, "DELETE /v1/a": 403, "GET /v2": 403, "GET /v1/../v2": 403, "GET /v1/admin": 403, "GET /v1/admin x": 403,
			"GET https://api.test/v1/admin": 403,
		} {
			assertEqual(t, line, p.send(line+" HTTP/1.1\r\nHost: api.test\r\n\r\n").reply().StatusCode, status)
		}
	})
}

func TestNameThatTurnsPrivateIsRefused(t *testing.T) {
	w := newWorld(t, allow("ok.test"))
	w.raw("ok.test", 80, func(p *peer) {
		p.head()
		p.send("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nok")
	})
	c := w.httpClient(connect, false)
	get(t, c, "http://ok.test/").assert(t, 200, "ok")
	w.setAddr("ok.test", netip.MustParseAddr("10.0.0.1"))
	get(t, c, "http://ok.test/").assertGatewayError(t, 403, "private-address", "private = true")
	assertEqual(t, "dials", w.dialsTo("10.0.0.1"), 0)
}

func TestPooledConnectionIsJudgedByItsAddress(t *testing.T) {
	w := newWorld(t, nil)
	w.setAddr("in.test", netip.MustParseAddr("10.0.0.1"))
	w.setRules(must(ruleOf("in.test/open").With(egress.Options{Private: true})), ruleOf("in.test"))
	w.raw("in.test", 80, answerAll)
	c := w.httpClient(connect, false)
	get(t, c, "http://in.test/open").assert(t, 200, "ok")
	get(t, c, "http://in.test/other").assertGatewayError(t, 403, "private-address")
}

func TestOtherProtocolsNeedADirectRule(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := guarded(t)
		for _, port := range []uint16{80, 443} {
			assertContains(t, w.dial(d, "ok.test", port).send("SSH-2.0-x\r\n").rest(), "not HTTP", "tcp://ok.test:")
			assertEqual(t, "kind", w.denied().Kind, egress.KindTunnel)
		}
		if p, err := w.tryDial(d, "ok.test", 2222); err == nil {
			p.send(request("ok.test", "/")).reply().assertGatewayError(t, 403, "denied", "ok.test:2222")
		}
		assertEqual(t, "dials", w.dialsTo("ok.test"), 0)
	})
}

func TestRecheckEndsOnlyWhatLostItsRule(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := newWorld(t, allow("gone.test", "kept.test", "tcp://gone.test:7", "tcp://kept.test:7"))
		streams, tunnels := map[string]*peer{}, map[string]*peer{}
		more := make(chan struct{})
		var idleClosed atomic.Bool
		for _, host := range []string{"gone.test", "kept.test"} {
			w.raw(host, 7, echo)
			w.raw(host, 443, func(p *peer) {
				p.head()
				p.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na")
				select {
				case <-more:
					p.send("b")
				case <-t.Context().Done():
				}
			})
			streams[host] = w.dial(d, host, 443).send(request(host, "/"+host))
			streams[host].head()
			streams[host].expect("a")
			tunnels[host] = w.dial(d, host, 7).send("\x00")
			tunnels[host].expect("\x00")
		}
		w.raw("gone.test", 80, func(p *peer) {
			answerAll(p)
			idleClosed.Store(true)
		})
		idle := w.dial(d, "gone.test", 80)
		idle.send(request("gone.test", "/")).reply().assert(t, 200, "ok")
		w.exchange("/") // until it is on record, the exchange is still one to be cut

		// Another rule now allows kept.test.
		w.setPolicy(policyOf("target kept.test"))
		assertEqual(t, "stream", streams["gone.test"].rest(), "")
		assertEqual(t, "tunnel", tunnels["gone.test"].rest(), "")
		assertContains(t, w.exchange("/gone.test").Error, "no longer allows")
		idle.send(request("gone.test", "/")).reply().assertGatewayError(t, 403, "denied")
		w.eventually("the pooled connection to close", idleClosed.Load)
		close(more)
		streams["kept.test"].expect("b")
		tunnels["kept.test"].send("x").expect("x")
	})
}

func TestRuleRemovedDuringADialEndsTheExchange(t *testing.T) {
	w := newWorld(t, allow("ok.test"))
	cfg := w.tlsFor("ok.test")
	cfg.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		w.setPolicy(policyOf())
		return nil, nil
	}
	w.accept(tls.NewListener(w.listen("ok.test", 443), cfg), func(p *peer) {
		if head := p.head(); head != "" {
			t.Errorf("the origin got %q", head)
		}
	})
	get(t, w.httpClient(connect, false), "https://ok.test/").assertGatewayError(t, 403, "denied", "no longer allows")
}

func TestClientsShareNothing(t *testing.T) {
	clients := map[string]*Client{
		"ann:a": {Name: "ann", Policy: policyOf("ok.test"), Credentials: []Credential{token("ok.test")}},
		"bob:b": {Name: "bob", Policy: policyOf("ok.test/public")},
	}
	w := newWorld(t, nil, func(_ *world, cfg *Config) {
		cfg.Identify = func(p Peer) *Client { return clients[p.User+":"+p.Password] }
	})
	seen := make(chan string, 4)
	w.web("ok.test", false, func(_ http.ResponseWriter, r *http.Request) {
		seen <- r.Header.Get("X-Key") + r.Header.Get("Proxy-Authorization")
	})
	p := w.explicit()
	as := func(basic, path string) reply {
		return p.send("GET https://ok.test" + path + " HTTP/1.1\r\nProxy-Authorization: Basic " + basic + "\r\nX-Key: " + placeholder + "\r\n\r\n").reply()
	}
	const ann, bob, wrong = "YW5uOmE=", "Ym9iOmI=", "YW5uOmI="
	as(ann, "/private").assert(t, 200, "")
	assertEqual(t, "ann's key", <-seen, secret)
	assertEqual(t, "sandbox", w.exchange("/private").Sandbox, "ann")
	as(bob, "/private").assertGatewayError(t, 403, "denied")
	as(bob, "/public").assert(t, 200, "")
	assertEqual(t, "bob's key", <-seen, placeholder)
	assertEqual(t, "sandbox", w.exchange("/public").Sandbox, "bob")
	assertEqual(t, "connections", w.dialsTo("ok.test"), 2)

	refused := as(wrong, "/public")
	refused.assertGatewayError(t, 407, "denied")
	assertContains(t, refused.Header.Get("Proxy-Authenticate"), "Basic")
	_, err := w.tryDial(connect, "ok.test", 443)
	assertContains(t, err.Error(), " 407 ", "Proxy-Authenticate: Basic")
	w.dial(transparent, "ok.test", 80).send(request("ok.test", "/")).reply().assertGatewayError(t, 403, "denied")

	socks := w.explicit().send("\x05\x01\x02" + "\x01\x03ann\x01a" + "\x05\x01\x00\x03\x07ok.test\x00\x50" + request("ok.test", "/socks"))
	socks.expect("\x05\x02\x01\x00\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
	socks.reply().assert(t, 200, "")
	assertEqual(t, "sandbox", w.exchange("/socks").Sandbox, "ann")
	assertEqual(t, "SOCKS with a wrong password", w.explicit().send("\x05\x01\x02\x01\x03ann\x01b").rest(), "\x05\x02\x01\x01")
	assertEqual(t, "SOCKS with none", w.explicit().send("\x05\x01\x00").rest(), "\x05\xff")
}

func TestAdmitCanRefuse(t *testing.T) {
	w := newWorld(t, allow("ok.test"), func(_ *world, cfg *Config) { cfg.Admit = func() error { return errors.New("the disk is full") } })
	get(t, w.httpClient(transparent, false), "https://ok.test/").assertGatewayError(t, 403, "limit", "the disk is full")
	w.assertUntouched("ok.test")
}

func TestAuditMarksWhatNoRuleAllows(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := guarded(t)
		w.setPolicy(egress.NewPolicy([]*egress.Rule{ruleOf("ok.test"), ruleOf("deny no.test")}, egress.Settings{Audit: true}))
		w.web("new.test", false, says("new"))
		c := w.httpClient(d, false)
		get(t, c, "https://new.test/new").assert(t, 200, "new")
		x := w.exchange("/new")
		assertEqual(t, "verdict", x.Verdict, egress.Audited)
		assertEqual(t, "host", x.Host, "new.test")
		get(t, c, "https://ok.test/old").assert(t, 200, "ok")
		assertEqual(t, "verdict", w.exchange("/old").Verdict, egress.Allowed)
		get(t, c, "https://new.test/", "Host", "no.test").assertGatewayError(t, 403, "denied")
	})
}

func TestDeniedRequestCannotRideUnreadToATarget(t *testing.T) {
	w := newWorld(t, allow("target lab.test", "deny DELETE lab.test/admin*"))
	w.raw("lab.test", 80, func(p *peer) {
		got := p.head()
		if strings.Contains(got, "Upgrade") {
			p.send("HTTP/1.1 101 OK\r\nUpgrade: tcp\r\n\r\n")
		}
		if got += p.rest(); strings.Contains(got, "DELETE") {
			t.Errorf("the target got %q", got)
		}
	})
	const host, rider = " HTTP/1.1\r\nHost: lab.test\r\n", "DELETE /admin HTTP/1.1\r\nHost: lab.test\r\n\r\n"
	for _, text := range []string{
		"POST /" + host + "Content-Length: 5\r\n" + chunked + "\r\n0\r\n\r\n",
		"POST /" + host + chunked + "\r\n0x\r\n\r\n",
		"CONNECT lab.test:80" + host + "\r\n",
		"GET /" + host + "Upgrade: tcp\r\n\r\n",
		"\x00",
	} {
		assertContains(t, w.dial(connect, "lab.test", 80).send(text+rider).reply().text, "DELETE lab.test/admin*")
	}
}

func TestSlowRequestIsNotMistakenForATunnel(t *testing.T) {
	t.Parallel()
	w := guarded(t, "target ok.test", "deny no.test")
	p := w.dial(connect, "ok.test", 80).send("GE")
	time.Sleep(2 * sniffWait)
	p.send("T / HTTP/1.1\r\nHost: no.test\r\n\r\n").reply().assertGatewayError(t, 403, "denied")
}
