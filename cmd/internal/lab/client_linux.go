package lab

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/url"
)

// Client returns an HTTP client in the namespace that trusts the lab's CA.
func (n *Namespace) Client() *http.Client {
	transport := &http.Transport{DialContext: n.DialContext, TLSClientConfig: &tls.Config{RootCAs: n.lab.CA.Pool.Clone()}}
	n.lab.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: Patience}
}

// Client returns an HTTP client that uses the gateway as its proxy and trusts its CA too.
func (g *Gateway) Client() *http.Client {
	g.lab.t.Helper()
	client := g.ns.Client()
	transport := client.Transport.(*http.Transport)
	transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: g.Proxy})
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(g.Must("ca")))
	return client
}

// Get fetches a URL that has to answer, and returns the status and the body.
func (l *Lab) Get(client *http.Client, url string) (int, string) {
	l.t.Helper()
	resp, err := client.Get(url)
	l.check(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	l.check(err)
	return resp.StatusCode, string(body)
}
