package mitm

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outlatch/outlatch/egress"
)

func TestRecordOfAnExchange(t *testing.T) {
	eachMix(t, func(t *testing.T, d door, clientH2, originH2 bool) {
		w := newWorld(t, allow("api.test"))
		w.web("api.test", originH2, func(rw http.ResponseWriter, r *http.Request) {
			rw.WriteHeader(http.StatusCreated)
			fmt.Fprintf(rw, "%s %s", r.Proto, must(io.ReadAll(r.Body)))
		})
		name := map[bool]string{false: "HTTP/1.1", true: "HTTP/2"}
		want := map[bool]string{false: "HTTP/1.1 in", true: "HTTP/2.0 in"}[clientH2 && originH2]
		fetch(t, w.httpClient(d, clientH2), "POST", "https://api.test/a%2fb?q=1", strings.NewReader("in")).assert(t, 201, want)

		x := w.exchange("/a%2fb")
		assertEqual(t, "event", fmt.Sprint(x.Sandbox, " ", x.Verdict, " ", x.Rule, " ", x.Host, " ", x.Address, x.Port, " ", x.Protocol, x.Error),
			fmt.Sprint("box allowed api.test api.test ", w.addr("api.test"), 443, " tcp"))
		assertEqual(t, "request", fmt.Sprint(x.Method, x.Query, x.Version, x.TLS, x.Status), fmt.Sprint("POST", "q=1", name[clientH2], true, 201))
		assertContains(t, string(x.Request.Head), "POST /a%2fb?q=1 HTTP/1.1\r\nHost: api.test\r\n")
		assertContains(t, string(x.Response.Head), "HTTP/1.1 201 Created\r\n")
		assertEqual(t, "bodies", string(x.Request.Body)+"|"+string(x.Response.Body), "in|"+want)
		assertEqual(t, "cut", x.Request.Cut || x.Response.Cut, false)
		assertEqual(t, "timed", x.Timings.TLS > 0 && x.Timings.Wait > 0 && x.Duration >= x.Timings.Wait, true)
	})
}

func TestBodilessResponsesAndLengths(t *testing.T) {
	eachMix(t, func(t *testing.T, d door, clientH2, originH2 bool) {
		w := newWorld(t, allow("pkg.test"))
		blob := strings.Repeat("b", 4321)
		w.web("pkg.test", originH2, func(rw http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/204":
				rw.WriteHeader(http.StatusNoContent)
			case "/304":
				rw.WriteHeader(http.StatusNotModified)
			default:
				rw.Header().Set("Content-Length", "4321")
				_, _ = io.WriteString(rw, blob)
			}
		})
		c := w.httpClient(d, clientH2)
		get(t, c, "https://pkg.test/204").assert(t, 204, "")
		get(t, c, "https://pkg.test/304").assert(t, 304, "")
		assertEqual(t, "HEAD's length", fetch(t, c, "HEAD", "https://pkg.test/", nil).ContentLength, 4321)
		whole := get(t, c, "https://pkg.test/")
		whole.assert(t, 200, blob)
		assertEqual(t, "GET's length", whole.ContentLength, 4321)
		assertEqual(t, "connections", w.dialsTo("pkg.test"), 1)
	})
}

func TestInterimResponsesExpectAndTrailers(t *testing.T) {
	eachMix(t, func(t *testing.T, d door, clientH2, originH2 bool) {
		w := newWorld(t, allow("up.test"))
		w.web("up.test", originH2, func(rw http.ResponseWriter, r *http.Request) {
			rw.WriteHeader(http.StatusEarlyHints)
			rw.WriteHeader(http.StatusContinue)
			body := must(io.ReadAll(r.Body))
			fmt.Fprintf(rw, "%s %s", body, r.Trailer.Get("Sum"))
			http.NewResponseController(rw).Flush()
			rw.Header().Set(http.TrailerPrefix+"Unannounced", "yes")
		})
		c := w.httpClient(d, clientH2)
		c.Transport.(*http.Transport).ExpectContinueTimeout = 2 * patience
		var interim []int
		trace := &httptrace.ClientTrace{Got1xxResponse: func(code int, _ textproto.MIMEHeader) error {
			interim = append(interim, code)
			return nil
		}}
		req := must(http.NewRequestWithContext(httptrace.WithClientTrace(t.Context(), trace), http.MethodPut, "https://up.test/", io.MultiReader(strings.NewReader("body"))))
		req.Header.Set("Expect", "100-continue")
		req.Trailer = http.Header{"Sum": {"7"}}
		resp, err := c.Do(req)
		if err != nil {
			t.Fatalf("%v, after interim responses %v\n%s", err, interim, w.dump())
		}
		r := readReply(t, resp)
		r.assert(t, 200, "body 7")
		assertEqual(t, "interim", fmt.Sprint(interim), "[103 100]")
		assertEqual(t, "trailer", r.Trailer.Get("Unannounced"), "yes")
		x := w.exchange("/")
		assertEqual(t, "status", x.Status, 200)
		assertContains(t, strings.ToLower(string(x.Response.Body)), "6\r\nbody 7\r\n0\r\nunannounced: yes\r\n\r\n")
	})
}

func TestStreamIsLiveAndOnRecordBeforeItEnds(t *testing.T) {
	eachMix(t, func(t *testing.T, d door, clientH2, originH2 bool) {
		w := newWorld(t, allow("llm.test"))
		left := make(chan struct{})
		w.web("llm.test", originH2, func(rw http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(rw, "data: 1\n\n")
			http.NewResponseController(rw).Flush()
			<-r.Context().Done()
			close(left)
		})
		resp := must(w.httpClient(d, clientH2).Get("https://llm.test/events"))
		must(io.ReadFull(resp.Body, make([]byte, len("data: 1\n\n"))))
		open := w.take(func(x *Exchange) bool { return x.Open && len(x.Response.Body) > 0 })
		assertContains(t, string(open.Response.Body), "data: 1")

		resp.Body.Close()
		<-left // the origin learns that the client has gone, though nothing is being sent
		last := w.exchange("/events")
		assertEqual(t, "same key", last.Key != 0 && last.Key == open.Key, true)
	})
}

func TestIdleLimitResetsOnTraffic(t *testing.T) {
	t.Parallel()
	const idle = 2 * time.Second
	w := newWorld(t, allow("llm.test"), withLimits(Limits{Idle: idle}))
	w.raw("llm.test", 80, func(p *peer) {
		if strings.Contains(p.head(), "/drip") {
			p.send("HTTP/1.1 200 OK\r\nContent-Length: 61\r\n\r\n")
			for range 60 {
				time.Sleep(idle / 40)
				p.send("x")
			}
		}
		p.rest()
	})
	silent := w.dial(connect, "llm.test", 80).send(request("llm.test", "/silent"))
	drip := w.dial(connect, "llm.test", 80).send(request("llm.test", "/drip"))
	drip.head()
	assertEqual(t, "dripped", drip.rest(), strings.Repeat("x", 60))
	assertEqual(t, "code", w.exchange("/drip").ErrorCode, "timeout")
	silent.reply().assertGatewayError(t, 502, "timeout")
	assertEqual(t, "idle connection", silent.rest(), "")
}

func TestCutBodyIsNotEndedAsIfWhole(t *testing.T) {
	eachMix(t, func(t *testing.T, d door, clientH2, originH2 bool) {
		w := newWorld(t, allow("dl.test"))
		read := make(chan struct{})
		w.web("dl.test", originH2, func(rw http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(rw, "part")
			http.NewResponseController(rw).Flush()
			<-read
			panic(http.ErrAbortHandler)
		})
		resp := must(w.httpClient(d, clientH2).Get("https://dl.test/"))
		defer resp.Body.Close()
		must(io.ReadFull(resp.Body, make([]byte, 4)))
		close(read)
		if _, err := io.ReadAll(resp.Body); err == nil {
			t.Error("the body seemed whole")
		}
		x := w.exchange("/")
		assertContains(t, x.Error, "incomplete")
		assertEqual(t, "cut", x.Response.Cut, true)
	})
}

func TestResetIsPassedOnWhenOnlyACloseEndsTheBody(t *testing.T) {
	w := newWorld(t, allow("dl.test"))
	read := make(chan struct{})
	w.raw("dl.test", 80, func(p *peer) {
		p.head()
		p.send("HTTP/1.1 200 OK\r\n\r\npart")
		<-read
		p.reset()
	})
	p := w.dial(connect, "dl.test", 80).send(request("dl.test", "/"))
	p.expect("HTTP/1.1 200 OK\r\n\r\npart")
	close(read)
	if _, err := io.ReadAll(p); !isReset(err) {
		t.Errorf("got %v, want a reset", err)
	}
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func digest(r io.Reader) string {
	h := sha256.New()
	n, err := io.Copy(h, r)
	return fmt.Sprintf("%d %x %v", n, h.Sum(nil), err)
}

// The test is not parallel, so that what is allocated is its own.
func TestLargeBodiesStreamInFlatMemory(t *testing.T) {
	const size, stored = 64 << 20, 1000
	want := digest(noise(size))
	for _, mix := range [][2]bool{{false, false}, {true, false}, {true, true}} {
		w := newWorld(t, allow("big.test"), withLimits(Limits{StoredBody: stored}))
		var peak atomic.Uint64
		measured := func(r io.Reader) string {
			return digest(io.MultiReader(io.LimitReader(r, size/2), readerFunc(func([]byte) (int, error) {
				time.Sleep(100 * time.Millisecond) // a slow reader, for the proxy to run ahead of
				peak.Store(max(peak.Load(), liveHeap()))
				return 0, io.EOF
			}), r))
		}
		w.web("big.test", mix[1], func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Received", measured(r.Body))
			_, _ = io.Copy(rw, noise(size))
		})
		before := liveHeap()
		resp := must(w.httpClient(transparent, mix[0]).Post("https://big.test/", "", noise(size)))
		assertEqual(t, "upload", resp.Header.Get("Received"), want)
		assertEqual(t, "download", measured(resp.Body), want)
		if grown := int64(peak.Load() - before); grown > size/4 {
			t.Errorf("%v: the heap grew by %d bytes", mix, grown)
		}
		x := w.exchange("/")
		for _, m := range []Message{x.Request, x.Response} {
			if !m.Cut || m.Size < size || len(m.Body) < stored || len(m.Body) > stored+16 {
				t.Errorf("%v: stored %d of %d bytes, cut %v", mix, len(m.Body), m.Size, m.Cut)
			}
		}
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func liveHeap() uint64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}

func TestPipelinedRequestsThenHalfClose(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := newWorld(t, allow("api.test/ok*"))
		w.web("api.test", false, func(rw http.ResponseWriter, r *http.Request) { says(r.URL.Path)(rw, r) })
		p := w.dial(d, "api.test", 443).send(request("api.test", "/ok1") + request("api.test", "/no") + request("api.test", "/ok2"))
		p.closeWrite()
		p.reply().assert(t, 200, "/ok1")
		p.reply().assertGatewayError(t, 403, "denied")
		p.reply().assert(t, 200, "/ok2")
		assertEqual(t, "the rest", p.rest(), "")
	})
}

func TestHalfCloseIsPassedOn(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := newWorld(t, allow("raw.test", "tcp://raw.test:7000"))
		big := "HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n" + strings.Repeat("r", 1_000_000)
		for _, port := range []uint16{80, 443, 7000} {
			w.raw("raw.test", port, func(p *peer) {
				p.rest()
				p.send(big)
			})
			p := w.dial(d, "raw.test", port).send(request("raw.test", "/"))
			p.closeWrite()
			assertEqual(t, "reply", p.rest(), big)
		}
	})
}

func descriptors() int {
	entries, _ := os.ReadDir("/dev/fd")
	return len(entries)
}

func TestHalfClosedTunnelsDoNotPileUp(t *testing.T) {
	const tunnels = 200
	w := newWorld(t, allow("tcp://mute.test:7"), withLimits(Limits{HalfClosed: 200 * time.Millisecond}))
	ln := w.listen("mute.test", 7)
	files, goroutines := descriptors(), runtime.NumGoroutine()
	for range tunnels {
		w.dial(connect, "mute.test", 7).Close()
		w.closeLater(must(ln.Accept()))
	}
	w.eventually("the tunnels to end", func() bool {
		return w.proxy.Stats().Connections == 0 && descriptors() <= files+tunnels && runtime.NumGoroutine() <= goroutines+2
	})
	assertEqual(t, "code", w.tunnel().ErrorCode, "timeout")
}

func TestTunnelIsRecorded(t *testing.T) {
	w := newWorld(t, allow("tcp://mail.test:2525", "tcp://mail.test:1"))
	w.raw("mail.test", 2525, func(p *peer) { echo(p.send("220 hi\r\n")) })
	// Bytes in the same write as the CONNECT are not lost.
	p := w.explicit().send("CONNECT mail.test:2525 HTTP/1.0\r\n\r\nearly")
	p.expect("HTTP/1.0 200 Connection established\r\n\r\n220 hi\r\nearly")
	p.Close()
	x := w.tunnel()
	assertEqual(t, "record", fmt.Sprint(x.Verdict, x.Rule, x.Host, x.Port, x.Bytes, x.Error), fmt.Sprint(egress.Allowed, "tcp://mail.test:2525", "mail.test", 2525, 18, ""))
	assertEqual(t, "stats", w.proxy.Stats().BytesReceived, 13)

	for d, want := range map[door]string{connect: "Connection refused", socks5: "connection refused"} {
		_, err := w.tryDial(d, "mail.test", 1)
		assertContains(t, err.Error(), want)
	}
}

func TestGatewayErrors(t *testing.T) {
	eachMix(t, func(t *testing.T, d door, clientH2, _ bool) {
		w := newWorld(t, allow("*.test"))
		w.addr("closed.test")
		w.raw("garbage.test", 443, func(p *peer) { p.head(); p.send("garbage\r\n\r\n") })
		w.raw("ambiguous.test", 443, func(p *peer) { p.head(); p.send("HTTP/1.1 200 OK\r\nContent-Length: 1, 2\r\n\r\nab") })
		w.raw("switch.test", 443, func(p *peer) { p.head(); p.send("HTTP/1.1 101 OK\r\nUpgrade: x\r\n\r\n") })
		w.accept(tls.NewListener(w.listen("other.test", 443), &tls.Config{Certificates: []tls.Certificate{*must(w.issuer.Leaf("wrong.test"))}}), answerAll)
		cases := [][3]string{
			{"closed", "refused", "Connection refused"}, {"other", "tls", "TLS handshake"}, {"garbage", "protocol", "no valid response"},
			{"ambiguous", "protocol", "ambiguous"}, {"switch", "protocol", "unasked"},
		}
		if d != transparent {
			cases = append(cases, [3]string{"unknown", "dns", "Failed to query DNS"})
		}
		c := w.httpClient(d, clientH2)
		for _, tc := range cases {
			get(t, c, "https://"+tc[0]+".test/"+tc[0]).assertGatewayError(t, 502, tc[1], tc[2])
			x := w.exchange("/" + tc[0])
			assertEqual(t, "record", fmt.Sprint(x.Verdict, x.ErrorCode, x.Status, len(x.Response.Head)), fmt.Sprint(egress.Allowed, tc[1], 0, 0))
			assertContains(t, x.Error, tc[2])
		}
		assertEqual(t, "counted", w.proxy.Stats().UpstreamErrors, uint64(len(cases)))
		fetch(t, c, "HEAD", "https://closed.test/", nil).assert(t, 502, "")
		fetch(t, c, "POST", "https://closed.test/", noise(200_000)).assertGatewayError(t, 502, "refused")
	})
}
