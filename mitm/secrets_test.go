package mitm

import (
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/coder/websocket"
	"github.com/klauspost/compress/zstd"

	"github.com/outlatch/outlatch/mitm/internal/certs"
)

const (
	placeholder = "outlatch-placeholder"
	secret      = "sk-real/value+0123456789"
)

var stars = strings.Repeat("*", len(secret))

func token(hosts ...string) Credential {
	return Credential{Name: "KEY", Placeholder: placeholder, Value: secret, Hosts: hosts}
}

// withSecret also checks, at the end, that no record holds it.
func withSecret(hosts ...string) func(*world, *Config) {
	return func(w *world, cfg *Config) {
		w.client.Load().Credentials = []Credential{token(hosts...)}
		cfg.Record = func(x *Exchange) {
			text := fmt.Sprintf("%+v %s %s %s %s", x, x.Request.Head, x.Request.Body, x.Response.Head, x.Response.Body)
			for _, m := range x.WebSocket {
				text += string(m.Data)
			}
			if strings.Contains(text, secret) {
				w.t.Errorf("a record holds the secret: %s", text)
			}
			w.record(x)
		}
	}
}

func TestSecretIsPutInAndMaskedComingBack(t *testing.T) {
	eachMix(t, func(t *testing.T, d door, clientH2, originH2 bool) {
		w := newWorld(t, allow("*.api.test"), withSecret("*.api.test"))
		w.web("eu.api.test", originH2, func(rw http.ResponseWriter, r *http.Request) {
			_, password, _ := r.BasicAuth()
			key := r.Header.Get("X-Key")
			rw.Header().Set("Echo", key)
			fmt.Fprintln(rw, key == "a "+secret, password == secret, r.URL.RawQuery, string(must(io.ReadAll(r.Body))))
			for _, piece := range []string{r.Header.Get("Authorization") + "|" + key[:len(key)-9], key[len(key)-9:]} {
				_, _ = io.WriteString(rw, piece)
				http.NewResponseController(rw).Flush()
			}
			rw.Header().Set(http.TrailerPrefix+"Late", key)
		})
		basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("git:"+placeholder))
		r := fetch(t, w.httpClient(d, clientH2), "POST", "https://eu.api.test/?"+placeholder, strings.NewReader(placeholder),
			"X-Key", "a "+placeholder, "Authorization", basic)
		assertContains(t, r.text, "true true "+placeholder+" "+placeholder+"\n", "Basic Z2l0On***")
		assertEqual(t, "the end", r.text[len(r.text)-9:], stars[:9])
		if real := base64.StdEncoding.EncodeToString([]byte("git:" + secret)); strings.Contains(r.text, secret) || strings.Contains(r.text, real[10:30]) {
			t.Errorf("the client got the secret: %s", r.text)
		}
		assertEqual(t, "header", r.Header.Get("Echo"), "a "+stars)
		assertEqual(t, "trailer", r.Trailer.Get("Late"), "a "+stars)
		x := w.exchange("/")
		assertContains(t, string(x.Request.Head), basic, placeholder)
		assertNote(t, x, "masked")
	})
}

func TestSecretIsMaskedInEveryCoding(t *testing.T) {
	t.Parallel()
	encoders := map[string]func(io.Writer) io.WriteCloser{
		"gzip":     func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
		"deflate":  func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
		"DEFLATE":  func(w io.Writer) io.WriteCloser { return must(flate.NewWriter(w, 6)) },
		"br":       func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
		"zstd":     func(w io.Writer) io.WriteCloser { return must(zstd.NewWriter(w)) },
		"identity": func(w io.Writer) io.WriteCloser { return nopCloser{w} },
	}
	w := newWorld(t, allow("api.test"), withSecret("api.test"))
	padding := strings.Repeat("padding ", 10_000)
	w.web("api.test", true, func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Encoding", r.URL.RawQuery)
		if r.URL.Path == "/corrupt" {
			_, _ = io.WriteString(rw, "not compressed")
			return
		}
		enc := encoders[r.URL.RawQuery](rw)
		_, _ = io.WriteString(enc, padding+secret+".")
		enc.Close()
	})
	for _, h2 := range []bool{false, true} {
		c := w.httpClient(connect, h2)
		for coding := range encoders {
			get(t, c, "https://api.test/?"+coding).assert(t, 200, padding+stars+".")
		}
		get(t, c, "https://api.test/corrupt?compress", "X-Key", placeholder).assertGatewayError(t, 502, "protocol", "coding")
		if resp, err := c.Get("https://api.test/corrupt?gzip"); err == nil {
			if _, err := io.ReadAll(resp.Body); err == nil {
				t.Error("a body that cannot be decoded was passed on")
			}
		}
	}
}

type nopCloser struct{ io.Writer }

func (nopCloser) Close() error { return nil }

func TestCompressedStreamFromASecretsHostIsLive(t *testing.T) {
	w := newWorld(t, allow("api.test"), withSecret("api.test"))
	w.web("api.test", false, func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Encoding", "gzip")
		enc := gzip.NewWriter(rw)
		_, _ = io.WriteString(enc, "ends as the secret begins: sk-re")
		enc.Flush()
		http.NewResponseController(rw).Flush()
		<-r.Context().Done()
	})
	resp := must(w.httpClient(connect, false).Get("https://api.test/"))
	defer resp.Body.Close()
	must(io.ReadFull(resp.Body, make([]byte, len("ends as the secret begins: sk-re"))))
}

func TestSecretGoesNowhereElse(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := newWorld(t, allow("api.test", "other.test", "target lab.test"), withSecret("api.test", "lab.test"))
		tell := func(p *peer) {
			for head := p.head(); head != ""; head = p.head() {
				if strings.Contains(head, secret) {
					t.Errorf("the secret was sent: %q", head)
				}
				p.send(okReply)
			}
		}
		w.raw("api.test", 80, tell)
		w.raw("api.test", 443, tell)
		w.raw("other.test", 443, tell)
		unknown := must(certs.NewMinter(must(LoadOrCreateCA(t.TempDir())).authority, time.Now))
		w.accept(tls.NewListener(w.listen("lab.test", 443), &tls.Config{Certificates: []tls.Certificate{*must(unknown.Leaf("lab.test"))}}), tell)
		for _, c := range []struct {
			to           string
			port         uint16
			method, host string
		}{
			{"api.test", 80, "GET", "api.test"}, {"other.test", 443, "GET", "other.test"}, {"lab.test", 443, "GET", "lab.test"},
			{"api.test", 443, "GET", "other.test"}, {"other.test", 443, "GET", "api.test"}, {"api.test", 443, "TRACE", "api.test"},
		} {
			text := c.method + " / HTTP/1.1\r\nHost: " + c.host + "\r\nX-Key: " + placeholder + "\r\n\r\n"
			w.dial(d, c.to, c.port).send(text).reply().assert(t, 200, "ok")
		}
		assertNote(t, w.take(func(x *Exchange) bool { return x.Port == 80 }), "not put in")
	})
}

func TestSecretThatTheWorkloadKnowsStaysOutOfTheRecord(t *testing.T) {
	w := newWorld(t, nil, withSecret("api.test"))
	w.explicit().send("POST http://no.test/?" + secret + " HTTP/1.1\r\nX: " + secret + "\r\nContent-Length: 24\r\n\r\n" + secret).reply()
	assertEqual(t, "body", string(w.exchange("/").Request.Body), stars)
}

func TestSecretIsMaskedInWebSocketMessages(t *testing.T) {
	w := newWorld(t, allow("api.test"), withSecret("api.test"))
	w.web("api.test", false, func(rw http.ResponseWriter, r *http.Request) {
		conn := must(websocket.Accept(rw, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1}))
		key, message := r.Header.Get("X-Key"), must(conn.Writer(r.Context(), websocket.MessageText))
		_, _ = io.WriteString(message, "<"+key[:9])
		_, _ = io.WriteString(message, key[9:]+">")
		message.Close()
		conn.Close(websocket.StatusNormalClosure, key)
	})
	conn, _, err := websocket.Dial(t.Context(), "wss://api.test/", &websocket.DialOptions{
		HTTPClient: w.httpClient(connect, false), HTTPHeader: http.Header{"X-Key": {placeholder}}, CompressionMode: websocket.CompressionContextTakeover})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.CloseNow() }()
	_, text, _ := conn.Read(t.Context())
	assertEqual(t, "message", string(text), "<"+stars+">")
	_, _, err = conn.Read(t.Context())
	assertContains(t, err.Error(), stars)
}

func TestOneHostCannotConfirmAnothersSecret(t *testing.T) {
	w := newWorld(t, allow("other.test"), withSecret("api.test"))
	client := w.client.Load()
	client.Credentials = append(client.Credentials, Credential{Name: "B", Placeholder: "b", Value: "another", Hosts: []string{"other.test"}})
	w.web("other.test", false, func(rw http.ResponseWriter, r *http.Request) { _, _ = io.Copy(rw, r.Body) })
	fetch(t, w.httpClient(connect, false), "POST", "https://other.test/", strings.NewReader(secret)).assert(t, 200, secret)
}
