// Command goproxymitm is the benchmark's baseline: the fastest intercepting proxy
// that goproxy's options make, with no policy and no recording. It is a program
// of its own so that its memory and start-up are its own too.
package main

import (
	"crypto/tls"
	"flag"
	"io"
	"log"
	"net/http"
	"sync"

	"github.com/elazarl/goproxy"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "address of the proxy")
	certFile := flag.String("cert", "", "the CA's certificate")
	keyFile := flag.String("key", "", "the CA's key")
	http2 := flag.Bool("http2", false, "speak HTTP/2 on both sides")
	flag.Parse()

	ca, err := tls.LoadX509KeyPair(*certFile, *keyFile)
	if err != nil {
		log.Fatal(err)
	}
	intercept := &goproxy.ConnectAction{Action: goproxy.ConnectMitm, TLSConfig: goproxy.TLSConfigFromCA(&ca)}

	proxy := goproxy.NewProxyHttpServer()
	proxy.Logger = log.New(io.Discard, "", 0)
	proxy.CertStore = new(certCache)
	proxy.AllowHTTP2 = *http2
	proxy.Tr = &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true, ForceAttemptHTTP2: *http2}
	proxy.OnRequest().HandleConnectFunc(func(host string, _ *goproxy.ProxyCtx) (*goproxy.ConnectAction, string) {
		return intercept, host
	})
	// Caido hands out its CA here, and the soak has this proxy stand in for it.
	proxy.NonproxyHandler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, *certFile) })
	log.Fatal(http.ListenAndServe(*listen, proxy))
}

type certCache struct{ certs sync.Map }

func (c *certCache) Fetch(host string, mint func() (*tls.Certificate, error)) (*tls.Certificate, error) {
	once, found := c.certs.Load(host)
	if !found {
		once, _ = c.certs.LoadOrStore(host, sync.OnceValues(mint))
	}
	return once.(func() (*tls.Certificate, error))()
}
