package mitm

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"time"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/mitm/internal/http2"
	"github.com/outlatch/outlatch/mitm/internal/wire"
)

// An originConn is a connection to an origin, or to a proxy that leads to one.
type originConn struct {
	conn *wire.Conn
	key  poolKey
	peer Peer       // for whom it was opened
	addr netip.Addr // unknown behind an upstream proxy

	proxyURL *url.URL // set if requests go to a proxy in absolute form
	address  string   // the host and port to ask a proxy for

	secured     bool
	verified    bool // it has proved key.serverName
	speaksHTTP2 bool
	note        string // for each record that it carries

	h2        *http2.Conn
	private   bool // it is for one exchange only
	running   sync.WaitGroup
	idleSince time.Time
}

func (o *originConn) close() {
	if o != nil && o.conn != nil {
		o.conn.Close()
		o.running.Wait()
	}
}

// allowedBy applies the rules about addresses, which a dial would have applied, to a connection that is already open.
func (o *originConn) allowedBy(policy *egress.Policy, f egress.Flow) bool {
	f.Addr = o.addr
	return policy != nil && policy.Decide(f).Passes()
}

// open returns a new connection for the flow.
func (f *flow) open(key poolKey) (*originConn, *failure) {
	offer := []string{"http/1.1"}
	switch {
	case f.exchange == nil:
		offer = nil
	case key.multiplex:
		offer = []string{"h2", "http/1.1"}
	}
	o, why := f.openOffering(key, offer)
	if why != nil && !key.multiplex && remoteAlert(why.cause) == "no application protocol" && f.exchange != nil {
		o, why = f.openOffering(key, []string{"h2"})
	}
	if why != nil && why.code == codeTLS {
		f.proxy.tlsErrors.Add(1)
	}
	return o, why
}

func (f *flow) openOffering(key poolKey, offer []string) (*originConn, *failure) {
	ctx, start := f.context(), time.Now()
	o := f.takeSpare(key)
	var why *failure
	if o == nil {
		o, why = f.connect(ctx, key)
	}
	connected := time.Now()
	if why == nil {
		o.key, o.peer, o.speaksHTTP2 = key, f.peer, key.multiplex && !key.tls
		if key.tls && !o.secured {
			why = f.secure(ctx, o, offer)
		}
	}
	f.mu.Lock()
	f.record.Timings.Connect += connected.Sub(start)
	if key.tls {
		f.record.Timings.TLS += time.Since(connected)
	}
	f.mu.Unlock()
	if why != nil {
		o.close()
		return nil, why
	}
	return o, nil
}

// takeSpare returns the connection that was opened before the client spoke, if it suits.
func (f *flow) takeSpare(key poolKey) *originConn {
	o := f.session.spare.Swap(nil)
	if o == nil {
		return nil
	}
	if o.key.host == key.host && key.via == viaDefault && !key.absolute && (!o.secured || o.key == key) &&
		o.allowedBy(f.client.Policy, f.route.flow) && (f.exchange == nil || o.conn.Idle()) {
		return o
	}
	o.close()
	return nil
}

func (f *flow) connect(ctx context.Context, key poolKey) (*originConn, *failure) {
	p, flow := f.proxy, f.route.flow
	switch {
	case key.via == viaChain:
		return f.connectChain(ctx, key)
	case p.cfg.Upstream != nil:
		return f.connectUpstream(ctx, key)
	case p.isListener(netip.Addr{}, netip.AddrPortFrom(flow.Host.Addr(), flow.Port)):
		return nil, selfConnection()
	}
	conn, err := p.cfg.Dialer.Dial(ctx, f.client.Policy, flow)
	if err != nil {
		return nil, dialFailure(flow, err)
	}
	to := addrPort(conn.RemoteAddr())
	if p.isListener(addrPort(conn.LocalAddr()).Addr(), to) {
		conn.Close()
		return nil, selfConnection()
	}
	return &originConn{conn: wire.New(conn), addr: to.Addr()}, nil
}

func selfConnection() *failure {
	return refusal(http.StatusForbidden, codeDenied, "the destination is the gateway's own proxy port, which would make a loop")
}

func (f *flow) secure(ctx context.Context, o *originConn, offer []string) *failure {
	p, key := f.proxy, o.key
	cfg := &tls.Config{
		ServerName: key.serverName.String(), NextProtos: offer, RootCAs: p.cfg.Roots,
		MinVersion: tls.VersionTLS12, Renegotiation: tls.RenegotiateOnceAsClient, DynamicRecordSizingDisabled: true,
		ClientSessionCache: ticketShelf{p.tickets, fmt.Sprint(key.client, " ", key.host, key.port, key.lax, key.via)},
	}
	if key.via == viaChain && p.cfg.Chain.Roots != nil {
		var err error
		if cfg.RootCAs, err = p.cfg.Chain.Roots(ctx); err != nil {
			return chainFailure(p.cfg.Chain.URL, err)
		}
	}
	if key.lax {
		cfg.InsecureSkipVerify, cfg.MinVersion, cfg.CipherSuites = true, tls.VersionTLS10, allCipherSuites()
	}
	if cert := p.clientCertificate(key.serverName); cert != nil {
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil }
	}

	ctx, cancel := context.WithTimeout(ctx, p.cfg.Limits.Handshake)
	defer cancel()
	state, err := o.conn.StartTLS(ctx, tls.Client, cfg)
	switch {
	case err != nil && key.via == viaChain:
		return chainFailure(p.cfg.Chain.URL, fmt.Errorf("TLS handshake: %w", err))
	case err != nil:
		return f.originHandshakeFailure(err)
	}
	o.secured, o.verified, o.speaksHTTP2 = true, true, state.NegotiatedProtocol == "h2"
	if key.lax {
		o.inspect(state, cfg)
	}
	return nil
}

// inspect notes what would have failed the handshake of an origin that is not a target.
func (o *originConn) inspect(state tls.ConnectionState, cfg *tls.Config) {
	options := x509.VerifyOptions{DNSName: cfg.ServerName, Roots: cfg.RootCAs, Intermediates: x509.NewCertPool()}
	for _, cert := range state.PeerCertificates[1:] {
		options.Intermediates.AddCert(cert)
	}
	faults := ""
	if _, err := state.PeerCertificates[0].Verify(options); err != nil {
		faults = ", its certificate error (" + err.Error() + ")"
	}
	if state.Version < tls.VersionTLS12 {
		faults += ", " + tls.VersionName(state.Version)
	}
	if faults != "" {
		o.verified, o.note = false, "accepted from a target:"+faults[1:]
	}
}

func allCipherSuites() (ids []uint16) {
	for _, suite := range append(tls.CipherSuites(), tls.InsecureCipherSuites()...) {
		ids = append(ids, suite.ID)
	}
	return ids
}

func (p *Proxy) clientCertificate(host egress.Host) *tls.Certificate {
	for i := range p.cfg.ClientCertificates {
		if c := &p.cfg.ClientCertificates[i]; matchHost(c.Hosts, host) {
			return &c.Certificate
		}
	}
	return nil
}

func (f *flow) originHandshakeFailure(err error) *failure {
	why := &failure{code: codeTLS, cause: fmt.Errorf("TLS handshake with %s failed: %w", f.route.serverName.JoinPort(f.dest.port), err)}
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
		why.advice = "To accept its certificate, add its CA to the gateway's config or make the host a target."
	} else if isCertificateAlert(remoteAlert(err)) {
		why.advice = `It wants a client certificate: give the gateway one, or set tls = "passthrough" on the rule.`
	}
	return why
}

// A ticketShelf is one origin's and client's place in the session cache.
// crypto/tls would file every session under the server name alone.
type ticketShelf struct {
	cache tls.ClientSessionCache
	place string
}

func (s ticketShelf) Get(name string) (*tls.ClientSessionState, bool) {
	return s.cache.Get(s.place + " " + name)
}

func (s ticketShelf) Put(name string, state *tls.ClientSessionState) {
	s.cache.Put(s.place+" "+name, state)
}
