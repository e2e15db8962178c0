package mitm

import (
	"context"
	"errors"
	"net"
)

// A Proxy judges, relays and records its clients' traffic.
type Proxy struct{ limits Limits }

// New returns a proxy. It starts nothing.
func New(cfg Config) (*Proxy, error) { return &Proxy{cfg.Limits.withDefaults()}, nil }

// ServeExplicit serves HTTP proxy and SOCKS5 clients on ln until ctx ends.
func (p *Proxy) ServeExplicit(ctx context.Context, ln net.Listener) error {
	return errors.ErrUnsupported
}

// ServeTransparent serves redirected connections on ln until ctx ends.
func (p *Proxy) ServeTransparent(ctx context.Context, ln net.Listener) error {
	return errors.ErrUnsupported
}

// Recheck ends the traffic that its client's policy no longer allows.
func (p *Proxy) Recheck() {}

// Stats returns the counters.
func (p *Proxy) Stats() Stats { return Stats{} }

// Replay sends one raw HTTP/1 request and returns its record.
func (p *Proxy) Replay(ctx context.Context, client *Client, to Origin, raw []byte) *Exchange {
	return &Exchange{}
}
