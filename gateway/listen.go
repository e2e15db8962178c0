package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/gateway/internal/config"
)

type addresses struct{ proxy, admin, metrics, dns config.ListenAddr }

func (g *Gateway) chooseAddresses() error {
	o, f, a := &g.options, g.file, &g.addresses
	mayConnect := len(o.AllowFrom)+len(f.Proxy.AllowFrom)+len(f.Clients) > 0
	for _, l := range []struct {
		chosen           *config.ListenAddr
		flag, given      string
		file, standalone config.ListenAddr
		needsClients     bool
	}{
		{&a.proxy, "--listen", o.Listen, f.Proxy.Listen, config.OnLoopback(48080), true},
		{&a.admin, "--admin", o.Admin, f.Admin.Listen, config.OnLoopback(9480), false},
		{&a.metrics, "--metrics", o.Metrics, f.Telemetry.Metrics, config.OnLoopback(9481), false},
		{&a.dns, "--dns-listen", o.DNSListen, f.DNS.Listen, config.ListenAddr{}, true},
	} {
		// The file's listeners are for the standalone gateway: runs that share the file would fight over them.
		if o.Standalone {
			*l.chosen = cmp.Or(l.file, l.standalone)
		}
		if l.given != "" {
			if err := l.chosen.UnmarshalText([]byte(l.given)); err != nil {
				return api.Invalidf("%s: %v", l.flag, err)
			}
		}
		if l.needsClients && l.chosen.On() && !l.chosen.Loopback() && !mayConnect {
			return api.Invalidf("listening on %s (%s) would serve anyone who can reach it; say who may connect with --allow-from RANGE or [[client]] entries", *l.chosen, l.flag)
		}
	}
	return nil
}

// listeners are bound before anything starts, so that a port in use is the first thing reported. One that is off is nil.
type listeners struct{ proxy, inside, admin, metrics, control net.Listener }

func (a addresses) listen(socketDir string) (*listeners, error) {
	l := &listeners{}
	var err error
	bind := func(addr config.ListenAddr, what, flag string) net.Listener {
		if err != nil || !addr.On() {
			return nil
		}
		ln, bindErr := net.Listen("tcp", addr.String())
		if bindErr != nil {
			err = fmt.Errorf("cannot open the %s: %w; choose another address with %s", what, bindErr, flag)
		}
		return ln
	}
	l.proxy = bind(a.proxy, "proxy port", "--listen")
	l.admin = bind(a.admin, "admin port", "--admin")
	l.metrics = bind(a.metrics, "metrics port", "--metrics")
	if err == nil {
		l.control, err = ListenControl(socketDir)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *listeners) close() {
	for _, ln := range []net.Listener{l.proxy, l.inside, l.admin, l.metrics, l.control} {
		if ln != nil {
			ln.Close()
		}
	}
}

func boundTo(listeners ...net.Listener) []netip.AddrPort {
	var bound []netip.AddrPort
	for _, ln := range listeners {
		if ln != nil {
			addr := ln.Addr().(*net.TCPAddr).AddrPort()
			bound = append(bound, netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port()))
		}
	}
	return bound
}

// reachableAt returns the address at which this host reaches a listener, or "" if it is off.
func reachableAt(ln net.Listener) string {
	if ln == nil {
		return ""
	}
	addr := boundTo(ln)[0]
	if addr.Addr().IsUnspecified() {
		addr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), addr.Port())
	}
	return addr.String()
}

const (
	headerTimeout = 30 * time.Second
	apiIdleTime   = 5 * time.Minute
	// apiDrainTime lets followers read the last records.
	apiDrainTime = 2 * time.Second
)

func (g *Gateway) serveHTTP(ln net.Listener, handler http.Handler, tlsConfig *tls.Config) part {
	return accept(ln, func(ctx context.Context, ln net.Listener) error {
		server := &http.Server{
			Handler: handler, ReadHeaderTimeout: headerTimeout, IdleTimeout: apiIdleTime,
			ErrorLog: slog.NewLogLogger(g.options.Logger.Handler(), slog.LevelDebug),
		}
		if tlsConfig != nil {
			ln = tls.NewListener(ln, tlsConfig)
		}
		stopped := make(chan error, 1)
		go func() { stopped <- server.Serve(ln) }()
		select {
		case err := <-stopped:
			return errors.Join(err, server.Close())
		case <-ctx.Done():
		}
		drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), apiDrainTime)
		defer cancel()
		if server.Shutdown(drain) != nil {
			_ = server.Close() // Shutdown has closed the listener
		}
		if err := <-stopped; !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
}
