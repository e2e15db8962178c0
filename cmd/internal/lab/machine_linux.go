package lab

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"golang.org/x/net/bpf"
)

// Machine is a server in World. Its ports are closed until a method opens
// them, and it answers pings.
type Machine struct {
	Names []string
	// Addr4 and Addr6 are its first address of each family.
	Addr4, Addr6 netip.Addr

	lab   *Lab
	addrs []netip.Addr
}

// Machine adds a server with an address of each family, and points names at
// it. The first is 198.19.0.10 and 2001:db8:9::10, the second .11, and so on.
func (l *Lab) Machine(names ...string) *Machine {
	l.t.Helper()
	i := 9 + l.machines.Add(1)
	if i >= uint32(ResolverAddr.As4()[3]) {
		i++
	}
	return l.MachineAt([]netip.Addr{
		netip.AddrFrom4([4]byte{198, 19, byte(i >> 8), byte(i)}),
		netip.MustParseAddr(fmt.Sprintf("2001:db8:9::%d", i)),
	}, names...)
}

// MachineAt is Machine on chosen addresses: one family only, or private ones.
// An address that no machine has is a dead host, which answers nothing.
func (l *Lab) MachineAt(addrs []netip.Addr, names ...string) *Machine {
	l.t.Helper()
	m := &Machine{Names: names, lab: l, addrs: addrs}
	for _, addr := range slices.Backward(addrs) {
		l.World.AddAddress("lo", netip.PrefixFrom(addr, addr.BitLen()))
		if addr.Is4() {
			m.Addr4 = addr
		} else {
			m.Addr6 = addr
		}
	}
	for _, name := range names {
		l.DNS.Set(name, addrs...)
	}
	return m
}

// Listen returns a TCP listener for each of the machine's addresses.
func (m *Machine) Listen(port uint16) []net.Listener {
	m.lab.t.Helper()
	var listeners []net.Listener
	for _, addr := range m.addrs {
		listeners = append(listeners, m.lab.World.Listen(netip.AddrPortFrom(addr, port).String()))
	}
	return listeners
}

// Certificate returns a certificate from the lab's CA for the machine's names and addresses.
func (m *Machine) Certificate() tls.Certificate {
	m.lab.t.Helper()
	hosts := slices.Clone(m.Names)
	for _, addr := range m.addrs {
		hosts = append(hosts, addr.String())
	}
	return m.lab.CA.Issue(hosts...)
}

// Web serves h over HTTP on port 80 and HTTPS on port 443.
func (m *Machine) Web(h http.Handler) *Machine {
	m.lab.t.Helper()
	return m.HTTP(80, h).HTTPS(443, h)
}

// HTTP serves h without TLS.
func (m *Machine) HTTP(port uint16, h http.Handler) *Machine {
	m.lab.t.Helper()
	return m.Serve(port, &http.Server{Handler: h})
}

// HTTPS serves h over HTTP/1.1 and HTTP/2 with the machine's certificate.
func (m *Machine) HTTPS(port uint16, h http.Handler) *Machine {
	m.lab.t.Helper()
	return m.Serve(port, &http.Server{Handler: h, TLSConfig: &tls.Config{Certificates: []tls.Certificate{m.Certificate()}}})
}

// Serve runs a server of the caller's making, over TLS if it has a TLSConfig.
func (m *Machine) Serve(port uint16, s *http.Server) *Machine {
	m.lab.t.Helper()
	if s.ErrorLog == nil {
		s.ErrorLog = log.New(io.Discard, "", 0)
	}
	serve := s.Serve
	if s.TLSConfig != nil {
		serve = func(ln net.Listener) error { return s.ServeTLS(ln, "", "") }
	}
	for _, ln := range m.Listen(port) {
		go func() { _ = serve(ln) }()
	}
	m.lab.t.Cleanup(func() { s.Close() })
	return m
}

// TCP calls handle for each connection, and closes it afterwards.
func (m *Machine) TCP(port uint16, handle func(net.Conn)) *Machine {
	m.lab.t.Helper()
	for _, ln := range m.Listen(port) {
		go func() {
			for {
				conn, err := ln.Accept()
				if err != nil {
					return
				}
				go func() {
					defer conn.Close()
					handle(conn)
				}()
			}
		}()
	}
	return m
}

// UDP answers each datagram with what reply returns, unless that is nil.
func (m *Machine) UDP(port uint16, reply func([]byte) []byte) *Machine {
	m.lab.t.Helper()
	for _, addr := range m.addrs {
		conn := m.lab.World.ListenPacket(netip.AddrPortFrom(addr, port).String())
		go func() {
			buf := make([]byte, 64<<10)
			for {
				n, from, err := conn.ReadFrom(buf)
				if err != nil {
					return
				}
				if answer := reply(buf[:n]); answer != nil {
					_, _ = conn.WriteTo(answer, from)
				}
			}
		}()
	}
	return m
}

// Filter makes a TCP port drop what it is sent, as behind a firewall.
func (m *Machine) Filter(port uint16) *Machine {
	m.lab.t.Helper()
	for _, ln := range m.Listen(port) {
		raw, err := ln.(*net.TCPListener).SyscallConn()
		m.lab.check(err)
		m.lab.check(raw.Control(func(fd uintptr) { err = attachFilter(int(fd), bpf.RetConstant{}) }))
		m.lab.check(err)
	}
	return m
}

// Text is a handler that always answers with body.
func Text(body string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
}

// Echo is a TCP handler that sends back what it reads.
func Echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

// Banner returns a TCP handler that sends text and hangs up.
func Banner(text string) func(net.Conn) {
	return func(conn net.Conn) { _, _ = io.WriteString(conn, text) }
}
