// Package gatewaytest runs a real gateway as an explicit proxy on loopback, with
// an origin and a resolver of its own, for tests of what is built on its API.
package gatewaytest

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/outlatch/outlatch/gateway"
	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/gateway/internal/store"
)

// Patience bounds every wait, generously enough for an overloaded machine.
const Patience = 2 * time.Minute

// A Rig is a data folder, and the gateway that runs in it between Start and Stop.
type Rig struct {
	// Options may be changed before Start.
	Options gateway.Options
	// Allowed and Denied are two URLs of the origin, of which the policy allows one.
	Allowed, Denied string

	// Set by Start.
	Info   gateway.Info
	Token  string
	Client *api.Client // through the admin port
	Stop   func()

	t testing.TB
}

// New prepares a rig whose origin is served by origin, or else by [Echo].
func New(t testing.TB, origin http.Handler) *Rig {
	t.Helper()
	if origin == nil {
		origin = http.HandlerFunc(Echo)
	}
	server := httptest.NewServer(origin)
	t.Cleanup(server.Close)
	at := netip.MustParseAddrPort(server.Listener.Addr().String())
	r := &Rig{t: t, Allowed: fmt.Sprint("http://app.test:", at.Port()), Denied: fmt.Sprint("http://other.test:", at.Port())}
	r.Options = gateway.Options{
		DataDir: t.TempDir(), Listen: "127.0.0.1:0", Admin: "127.0.0.1:0",
		Resolvers: []string{emptyResolver(t)},
		Hosts:     map[string][]netip.Addr{"app.test": {at.Addr()}, "other.test": {at.Addr()}},
		// The address guard wants a rule for the very address of a name on loopback.
		Rules: []gateway.Rule{{Action: "allow", Text: r.Allowed}, {Action: "allow", Text: at.String()}},
	}
	return r
}

// Echo answers with the request as it arrived.
func Echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "text/plain")
	fmt.Fprintf(w, "%s %s\n", r.Method, r.RequestURI)
	_ = r.Header.Write(w)
	fmt.Fprintf(w, "\n%s", body)
}

// emptyResolver knows no name. It keeps lookups away from the system's resolver.
func emptyResolver(t testing.TB) string {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		_ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeNameError))
	})}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.ActivateAndServe() })
	t.Cleanup(func() {
		conn.Close()
		serving.Wait()
	})
	return conn.LocalAddr().String()
}

// Seed lets a test add records that loopback cannot give, while no gateway runs.
func (r *Rig) Seed(add func(*store.Store)) *Rig {
	r.t.Helper()
	s, err := store.Open(r.Options.DataDir, store.Options{})
	if err != nil {
		r.t.Fatal(err)
	}
	stop, _ := r.run(s.Run)
	add(s)
	stop()
	if err := s.Close(); err != nil {
		r.t.Fatal(err)
	}
	return r
}

// Start runs a gateway until Stop or the end of the test. A second start keeps the admin port.
func (r *Rig) Start() *Rig {
	r.t.Helper()
	g, err := gateway.New(r.Options)
	if err != nil {
		r.t.Fatal(err)
	}
	var ended <-chan struct{}
	r.Stop, ended = r.run(func(ctx context.Context) error { return g.Run(ctx, gateway.Link{}) })
	select {
	case <-g.Ready():
	case <-ended:
		r.t.FailNow()
	}
	r.Info = g.Info()
	r.Options.Admin = r.Info.Admin
	_, r.Token, _ = strings.Cut(r.Info.Console, "#token=")
	r.Client = api.NewClient("http://"+r.Info.Admin, r.Token, &http.Transport{DisableKeepAlives: true})
	return r
}

func (r *Rig) run(part func(context.Context) error) (stop func(), ended <-chan struct{}) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := part(ctx); err != nil {
			r.t.Error(err)
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	r.t.Cleanup(stop)
	return stop, done
}

// Send makes a request through the proxy, with headers given as name and value
// in turn, and returns its finished record.
func (r *Rig) Send(method, target, body string, headers ...string) api.Record {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), Patience)
	defer cancel()
	before, err := r.Client.List(ctx, api.Query{Limit: 1})
	if err != nil {
		r.t.Fatal(err)
	}
	req, err := http.NewRequestWithContext(ctx, method, target, strings.NewReader(body))
	if err != nil {
		r.t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	resp, err := (&http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: r.Info.Proxy}), DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		r.t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, resp.Body)
	resp.Body.Close()
	for record, err := range r.Client.Watch(ctx, api.Watch{Since: before.Seq, Finished: true}) {
		if err != nil {
			r.t.Fatal(err)
		}
		if record.Method == method {
			return record
		}
	}
	r.t.Fatalf("%s %s was not recorded", method, target)
	return api.Record{}
}
