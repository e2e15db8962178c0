package dnsd

import (
	"net"

	"github.com/miekg/dns"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// A datagramSocket replies from the address that was asked. Bound to the
// wildcard address, a plain write could choose another, which neither the
// client nor the kernel's NAT would take for the reply.
type datagramSocket struct {
	net.PacketConn
	wildcard *net.UDPConn
}

type datagramPeer struct {
	addr    net.Addr
	session *dns.SessionUDP
}

func newDatagramSocket(conn net.PacketConn) datagramSocket {
	socket := datagramSocket{PacketConn: conn}
	if udp, ok := conn.(*net.UDPConn); ok && addrOf(udp.LocalAddr()).IsUnspecified() {
		err4 := ipv4.NewPacketConn(udp).SetControlMessage(ipv4.FlagDst, true)
		err6 := ipv6.NewPacketConn(udp).SetControlMessage(ipv6.FlagDst, true)
		if err4 == nil || err6 == nil {
			socket.wildcard = udp
		}
	}
	return socket
}

func (s datagramSocket) read(buf []byte) (int, datagramPeer, error) {
	if s.wildcard == nil {
		n, addr, err := s.ReadFrom(buf)
		return n, datagramPeer{addr: addr}, err
	}
	n, session, err := dns.ReadFromSessionUDP(s.wildcard, buf)
	if err != nil {
		return 0, datagramPeer{}, err
	}
	return n, datagramPeer{session.RemoteAddr(), session}, nil
}

// write ignores failure: the client asks again, as after any lost packet.
func (s datagramSocket) write(packet []byte, to datagramPeer) {
	switch {
	case packet == nil:
	case s.wildcard == nil:
		_, _ = s.WriteTo(packet, to.addr)
	default:
		_, _ = dns.WriteToSessionUDP(s.wildcard, packet, to.session)
	}
}
