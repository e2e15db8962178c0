package gateway

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/gateway/internal/config"
	"github.com/outlatch/outlatch/mitm"
)

func (g *Gateway) checkChain() error {
	c := &g.caido
	u := c.Proxy.URL
	if u == nil {
		return nil
	}
	if u.Scheme != "http" || u.Path != "" {
		return api.Invalidf("--caido-proxy: Caido is a plain HTTP proxy; write http://%s", u.Host)
	}
	if isListener(u, g.addresses.proxy) {
		return api.Invalidf("--caido-proxy %s is this gateway's own proxy port, so requests would go round in a loop; give the port on which Caido listens", u)
	}
	fetched := &fetchedCA{url: u.JoinPath("ca.crt").String(), dial: g.dialCaido, logger: g.options.Logger}
	g.proxyConf.Chain = &mitm.Chain{URL: u, Required: c.Required, Roots: fetched.roots}
	if c.CA == "" {
		return nil
	}
	content, err := os.ReadFile(c.CA)
	if err != nil {
		return api.Invalidf("--caido-ca: %v", err)
	}
	pool := x509.NewCertPool()
	if err := addCertificates(pool, content); err != nil {
		return api.Invalidf("--caido-ca: %s: %v", c.CA, err)
	}
	g.proxyConf.Chain.Roots = func(context.Context) (*x509.CertPool, error) { return pool, nil }
	return nil
}

// isListener catches the plain mistake. The proxy finds longer loops as requests come back.
func isListener(u *url.URL, listener config.ListenAddr) bool {
	var target config.ListenAddr
	if target.UnmarshalText([]byte(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80")))) != nil {
		return false
	}
	host, port, _ := net.SplitHostPort(listener.String())
	_, targetPort, _ := net.SplitHostPort(target.String())
	addr, _ := netip.ParseAddr(host)
	return target == listener || port == targetPort && target.Loopback() && (host == "" || addr.IsUnspecified())
}

// A fetchedCA asks Caido for its certificate when it is needed, and again from
// time to time, since Caido may start after the gateway or make a new CA.
type fetchedCA struct {
	url    string
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	logger *slog.Logger

	mu      sync.Mutex
	expires time.Time
	pool    *x509.CertPool
	err     error
}

func (f *fetchedCA) roots(ctx context.Context) (*x509.CertPool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Now().Before(f.expires) {
		return f.pool, f.err
	}
	// The answer is shared, so one client's giving up must not decide it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	pool, err := f.fetch(ctx)
	if err == nil {
		f.pool, f.err, f.expires = pool, nil, time.Now().Add(10*time.Second)
		return pool, nil
	}
	err = fmt.Errorf("fetching Caido's CA from %s: %w; if Caido is up, name its certificate with --caido-ca", f.url, err)
	if f.err == nil {
		f.logger.Warn("HTTPS cannot go through Caido", "cause", err)
	}
	f.pool, f.err, f.expires = nil, err, time.Now().Add(time.Second)
	return nil, err
}

func (f *fetchedCA) fetch(ctx context.Context) (*x509.CertPool, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, f.url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := (&http.Transport{DialContext: f.dial, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("HTTP %d", resp.StatusCode)
	}
	content, err := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	return pool, addCertificates(pool, content)
}
