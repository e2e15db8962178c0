package mitm

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/mitm/internal/http1"
	"github.com/outlatch/outlatch/mitm/internal/socks"
	"github.com/outlatch/outlatch/mitm/internal/wire"
)

var errOwnPort = errors.New("it is the gateway's own proxy port, which would make a loop")

// connectUpstream leaves names to the upstream proxy, which is often the only
// host that can resolve them. The address guard therefore sees only addresses
// that the client wrote and those of static hosts.
func (f *flow) connectUpstream(ctx context.Context, key poolKey) (*originConn, *failure) {
	u, flow := f.proxy.cfg.Upstream, f.route.flow
	o, host := &originConn{addr: flow.Host.Addr()}, flow.Host
	if len(f.client.Policy.StaticHost(host.Name())) > 0 {
		addrs, err := f.proxy.cfg.Dialer.Resolve(ctx, f.client.Policy, flow)
		if err != nil {
			return nil, dialFailure(flow, err)
		}
		o.addr, host = addrs[0], egress.HostOf(addrs[0])
	}
	why, err := f.through(ctx, u, o, host, key)
	if err != nil {
		why = &failure{code: codeUnreachable, cause: fmt.Errorf("the upstream proxy %s failed: %w", u.Host, err)}
		if errors.Is(err, errOwnPort) {
			why.code = codeProtocol
		}
	}
	return o, why
}

// through connects o to host by way of a proxy. It returns the proxy's refusal
// as a failure, and an error if the proxy itself did not work.
func (f *flow) through(ctx context.Context, u *url.URL, o *originConn, host egress.Host, key poolKey) (why *failure, err error) {
	p := f.proxy
	ctx, cancel := context.WithTimeout(ctx, p.cfg.Limits.Handshake)
	defer cancel()
	port := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	conn, err := p.cfg.Dialer.DialProxy(ctx, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port, "1080")))
	if err != nil {
		return nil, err
	}
	o.conn, o.address = wire.New(conn), host.JoinPort(key.port)
	if p.isListener(addrPort(conn.LocalAddr()).Addr(), addrPort(conn.RemoteAddr())) {
		return nil, errOwnPort
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer func() {
		if !stop() {
			why, err = nil, ctx.Err()
		}
	}()

	if u.Scheme == "https" {
		cfg := &tls.Config{ServerName: u.Hostname(), RootCAs: p.cfg.Roots, MinVersion: tls.VersionTLS12, DynamicRecordSizingDisabled: true}
		if _, err := o.conn.StartTLS(ctx, tls.Client, cfg); err != nil {
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
	}
	switch {
	case key.absolute:
		o.proxyURL = u
		return nil, nil
	case strings.HasPrefix(u.Scheme, "socks"):
		password, _ := u.User.Password()
		err := socks.Connect(o.conn, socks.Request{User: u.User.Username(), Password: password, Host: host.String(), Port: key.port})
		if errors.Is(err, socks.Refused) {
			return &failure{code: codeRefused, cause: fmt.Errorf("%s by %s, says the upstream proxy", "Connection refused", o.address)}, nil
		}
		return nil, err
	}
	return askToConnect(o, u, p.cfg.Limits.HeadSize)
}

// askToConnect leaves buffered any bytes that follow the proxy's answer: they are the origin's.
func askToConnect(o *originConn, u *url.URL, headSize int) (*failure, error) {
	o.conn.Queue("CONNECT " + o.address + " HTTP/1.1\r\nHost: " + o.address + "\r\n" + proxyAuthorization(u) + "\r\n")
	if err := o.conn.Flush(); err != nil {
		return nil, err
	}
	for {
		text, err := http1.ReadHead(o.conn, headSize)
		if err != nil {
			return nil, err
		}
		switch head, err := http1.ParseResponse(text); {
		case err != nil:
			return nil, err
		case head.Status >= http.StatusMultipleChoices:
			return proxyRefusal(u, head), nil
		case head.Status >= http.StatusOK:
			return nil, nil
		}
	}
}

func proxyRefusal(u *url.URL, head *http1.Head) *failure {
	why := &failure{code: codeUnreachable, cause: fmt.Errorf("the proxy %s answered %d %s", u.Host, head.Status, http.StatusText(head.Status))}
	if head.Status == http.StatusProxyAuthRequired {
		why.advice = "Give the gateway that proxy's credentials in its URL, as in http://USER:PASSWORD@HOST:PORT."
	}
	return why
}

func proxyAuthorization(u *url.URL) string {
	if u.User == nil {
		return ""
	}
	password, _ := u.User.Password()
	return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)) + "\r\n"
}
