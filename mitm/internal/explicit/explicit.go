// Package explicit dispatches, through goproxy, the requests that are addressed
// to the proxy port itself: CONNECT, and those that are not proxy requests.
//
// Requests for origins never come here, because net/http would rewrite them.
package explicit

import (
	"bufio"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/elazarl/goproxy"
)

// A Port dispatches requests. It holds no goroutine between calls.
type Port struct {
	proxy    *goproxy.ProxyHttpServer
	logger   *slog.Logger
	headSize int
	timeout  time.Duration
}

// A Judge decides a CONNECT. It returns either the response that refuses it,
// or the function that takes the connection over.
type Judge func() (refusal *http.Response, tunnel func())

type judgeKey struct{}

// New returns a Port that gives non-proxy requests to local.
func New(local http.Handler, logger *slog.Logger, headSize int, timeout time.Duration) *Port {
	// Built by hand: the constructor would read an upstream proxy from the environment.
	proxy := &goproxy.ProxyHttpServer{NonproxyHandler: local, Logger: slog.NewLogLogger(logger.Handler(), slog.LevelDebug)}
	proxy.OnRequest().HandleConnectFunc(func(host string, ctx *goproxy.ProxyCtx) (*goproxy.ConnectAction, string) {
		judge, ok := ctx.Req.Context().Value(judgeKey{}).(Judge)
		if !ok {
			return goproxy.RejectConnect, host
		}
		var tunnel func()
		if ctx.Resp, tunnel = judge(); tunnel == nil {
			return goproxy.RejectConnect, host
		}
		hijack := func(*http.Request, net.Conn, *goproxy.ProxyCtx) { tunnel() }
		return &goproxy.ConnectAction{Action: goproxy.ConnectHijack, Hijack: hijack}, host
	})
	// goproxy's own transport knows no policy, so nothing may ever reach it.
	proxy.OnRequest().DoFunc(func(r *http.Request, _ *goproxy.ProxyCtx) (*http.Request, *http.Response) {
		return r, goproxy.NewResponse(r, goproxy.ContentTypeText, http.StatusBadRequest, "outlatch: not a request for the gateway itself\n")
	})
	return &Port{proxy, logger, headSize, timeout}
}

// Connect dispatches a CONNECT whose head has been consumed from conn, and
// returns when it is refused or its tunnel has ended. It leaves conn open.
func (p *Port) Connect(conn net.Conn, authority string, judge Judge) {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Host: authority}, Host: authority}
	p.proxy.ServeHTTP(hijacker{conn: conn}, req.WithContext(context.WithValue(context.Background(), judgeKey{}, judge)))
}

// hijacker gives goproxy the connection with its early bytes still in it; goproxy would drop a reader's.
type hijacker struct {
	http.ResponseWriter // never used: each action that we choose hijacks
	conn                net.Conn
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return &lent{Conn: h.conn, returned: func() {}}, new(bufio.ReadWriter), nil
}

// Local serves the request that is next on conn, and no other, since the one
// after it may be for an origin. It leaves conn open.
func (p *Port) Local(ctx context.Context, conn net.Conn) {
	var busy sync.WaitGroup
	busy.Add(1)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			busy.Add(1) // a handler that has hijacked can outlast the connection
			defer busy.Done()
			p.proxy.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: p.timeout,
		MaxHeaderBytes:    p.headSize,
		ErrorLog:          slog.NewLogLogger(p.logger.Handler(), slog.LevelWarn),
	}
	server.SetKeepAlivesEnabled(false)
	_ = server.Serve(&oneConn{conn: &lent{Conn: conn, returned: sync.OnceFunc(busy.Done)}, addr: conn.LocalAddr()})
	busy.Wait()
}

// lent is a connection whose Close only gives it back.
type lent struct {
	net.Conn
	returned func()
}

func (l *lent) Close() error {
	_ = l.SetDeadline(time.Unix(1, 0))
	l.returned()
	return nil
}

type oneConn struct {
	conn net.Conn
	addr net.Addr
}

func (l *oneConn) Accept() (net.Conn, error) {
	conn := l.conn
	if l.conn = nil; conn == nil {
		return nil, errors.New("the one connection is taken")
	}
	return conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.addr }
