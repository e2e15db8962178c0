package enforce

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
)

// reportClosedPort tells the sender of a UDP datagram that its port is closed.
func (s *space) reportClosedPort(from, to netip.AddrPort) {
	s.t.Helper()
	header := []byte{0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0}
	ports := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, from.Port()), to.Port())
	quoted := slices.Concat(header, from.Addr().AsSlice(), to.Addr().AsSlice(), ports, []byte{0, 8, 0, 0})
	message, err := (&icmp.Message{Type: ipv4.ICMPTypeDestinationUnreachable, Code: 3, Body: &icmp.DstUnreach{Data: quoted}}).Marshal(nil)
	must(s.t, err)
	must(s.t, s.do(func() error {
		conn, err := net.Dial("ip4:icmp", from.Addr().String())
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write(message)
		return err
	}))
}

func TestICMPErrorsPassOnlyForTheWorkloadsOwnFlows(t *testing.T) {
	if !isolated(t) {
		return
	}
	r := newRig(t)
	r.start(routed, "udp://db.test:123")
	r.world.sh(`nft 'add counter inet world own; add counter inet world foreign
		add rule inet world watch ip daddr %s ip protocol icmp counter name own
		add rule inet world watch ip daddr %s ip protocol icmp counter name foreign'`, db4, other4)
	// The host's flow comes first, so that its error has had its turn when the other arrives.
	for _, flow := range []struct {
		from *space
		to   string
	}{{r.host, other4}, {r.work, db4}} {
		conn, err := flow.from.dial(net.Dialer{}, "udp", flow.to, 123)
		must(t, err)
		_, err = exchange(conn)
		must(t, err)
		r.work.reportClosedPort(netip.MustParseAddrPort(conn.RemoteAddr().String()), netip.MustParseAddrPort(conn.LocalAddr().String()))
	}
	arrived := func(counter string) bool {
		return !strings.Contains(r.world.sh("nft list counter inet world %s", counter), "packets 0 ")
	}
	if r.eventually("the error about the workload's own flow", func() bool { return arrived("own") }); arrived("foreign") {
		t.Error("the workload reached a machine that only the host talks to")
	}
	r.host.expect("refused", "udp", "10.9.0.2", 9)
}
