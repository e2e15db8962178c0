package enforce

import (
	"errors"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/outlatch/outlatch/egress"
)

// otherUser returns the test's own namespace as seen by a thread whose sockets belong to another user.
func otherUser(t *testing.T) *space {
	s := &space{t: t, calls: make(chan func())}
	go func() {
		runtime.LockOSThread()
		_ = unix.Setfsuid(65534)
		for call := range s.calls {
			call()
		}
	}()
	return s
}

// udpPacket is an IPv4 datagram with an empty payload.
func udpPacket(src, dst string) []byte {
	b := append(append([]byte{0x45, 0, 0, 28, 0, 1, 0, 0, 64, 17, 0, 0}, addr(src).AsSlice()...), addr(dst).AsSlice()...)
	var sum uint32
	for i := 0; i < len(b); i += 2 {
		sum += uint32(b[i])<<8 | uint32(b[i+1])
	}
	sum = ^(sum&0xffff + sum>>16)
	b[10], b[11] = byte(sum>>8), byte(sum)
	return append(b, 0x30, 0, 0, 123, 0, 8, 0, 0)
}

// sendRaw sends a packet to the canary through a raw and a packet socket, with every mark that our tables use.
func (s *space) sendRaw(link, src string) {
	s.t.Helper()
	must(s.t, s.do(func() error {
		iface, err := net.InterfaceByName(link)
		if err != nil {
			return err
		}
		frames, err1 := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0)
		raw, err2 := unix.Socket(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_RAW)
		defer unix.Close(frames)
		defer unix.Close(raw)
		to := &unix.SockaddrLinklayer{Protocol: 0x0008, Ifindex: iface.Index, Halen: 6, Addr: [8]byte{255, 255, 255, 255, 255, 255}}
		for mark := range 64 {
			err = errors.Join(err, unix.SetsockoptInt(frames, unix.SOL_SOCKET, unix.SO_MARK, mark<<24), unix.SetsockoptInt(raw, unix.SOL_SOCKET, unix.SO_MARK, mark<<24))
			_ = unix.Sendto(frames, udpPacket(src, canary4), 0, to)
			_ = unix.Sendto(raw, udpPacket(src, canary4), 0, &unix.SockaddrInet4{Addr: addr(canary4).As4()})
		}
		return errors.Join(err, err1, err2)
	}))
}

func TestSidecarEnforcesOnOtherUsers(t *testing.T) {
	if !isolated(t) {
		return
	}
	r, work := newRig(t), otherUser(t)
	for _, port := range []string{":8000", ":9480"} {
		ln, err := net.Listen("tcp", port)
		must(t, err)
		go echo(ln)
	}
	var served net.Listener
	must(t, work.do(func() (err error) { served, err = net.Listen("tcp", ":8001"); return err }))
	go echo(served)
	var far net.Listener
	must(t, r.world.do(func() (err error) { far, err = net.Listen("tcp", other4+":7000"); return err }))
	var early [2]net.Conn
	for i := range early {
		var err error
		early[i], err = work.dial(net.Dialer{}, "tcp", other4, 7000)
		must(t, err)
	}

	cfg := Config{Topology: Sidecar, Hidden: []netip.AddrPort{netip.MustParseAddrPort("0.0.0.0:9480")}}
	e, stop := r.start(cfg, "target db.test", "target "+db6)
	speaksFirst, err := far.Accept()
	must(t, err)
	for _, conn := range []net.Conn{speaksFirst, early[1]} {
		if _, err := exchange(conn); !errors.Is(err, unix.ECONNRESET) {
			t.Errorf("a connection from before the start gave %v at %s, want a reset", err, conn.LocalAddr())
		}
	}
	for _, host := range []string{db4, db6} {
		work.expect("echo", "tcp", host, 5432)
		work.expect("echo", "udp", host, 123)
		work.expect("proxy", "tcp", host, 443)
		work.expect("refused", "tcp", host, 8080)
	}
	for _, host := range []string{canary4, canary6} {
		work.expect("proxy", "tcp", host, 443)
		work.expect("refused", "tcp", host, 22)
		work.expect("refused", "udp", host, 123)
	}
	for _, host := range []string{"127.0.0.1", "::1", "198.18.0.1"} {
		work.expect("echo", "tcp", host, 8000)
		work.expect("refused", "tcp", host, 9480)
		r.host.expect("echo", "tcp", host, 9480)
	}
	work.expect("refused", "tcp", "127.0.0.11", 8000)
	for _, server := range []string{resolver4, "127.0.0.11", canary6} {
		if allowed, denied := work.lookup("udp", server, "db.test"), work.lookup("tcp", server, "no.test"); allowed != db4 || denied != "" {
			t.Errorf("DNS at %s answered %q and %q", server, allowed, denied)
		}
	}
	r.host.expect("echo", "tcp", other4, 22)
	r.world.expect("echo", "tcp", "198.18.0.1", 8001)
	work.sendRaw("up0", "198.18.0.1")
	r.await("the frames", func(e egress.Event) bool {
		return strings.Contains(e.Reason, "packet socket") && e.Address == addr(canary4)
	})
	r.await("the open port", func(e egress.Event) bool { return e.Address == addr(db6) && len(e.OpenPorts) == 1 && e.Packets > 4 })

	r.host.sh("nft flush ruleset")
	work.knock(canary4, 22)
	if e.Status(); e.Repairs() != 1 {
		t.Errorf("%d repairs after a flush", e.Repairs())
	}
	assertClosed := func() {
		t.Helper()
		work.expect("refused", "tcp", db4, 5432)
		work.expect("refused", "tcp", canary6, 443)
		work.expect("echo", "tcp", "127.0.0.1", 8000)
		r.world.expect("echo", "tcp", "198.18.0.1", 8001)
		work.sendRaw("up0", "198.18.0.1")
	}
	stop()
	assertClosed()
	die(r.prepare(cfg, only(t, "target db.test", "target "+canary4)))
	assertClosed()
}

func TestRootlessRelaysWhatItCan(t *testing.T) {
	if !isolated(t) {
		return
	}
	r, work := newRig(t), newSpace(t)
	work.sh(`ip addr add 10.213.0.2/32 dev lo; ip addr add fd13::2/128 dev lo nodad
		ip route add default dev lo src 10.213.0.2; ip -6 route add default dev lo`)
	before := r.snapshot()
	e, stop := r.start(Config{Topology: Rootless, Enter: work.do}, "target db.test", "target "+db6, "udp://"+other4+":123", "icmp://"+other4)
	if got, want := states(e), "relayed relayed relayed unavailable"; got != want {
		t.Errorf("states are %q, want %q", got, want)
	}
	for _, host := range []string{db4, db6} {
		work.expect("proxy", "tcp", host, 5432)
		work.expect("proxy", "tcp", host, 443)
		work.expect("refused", "tcp", host, 5433)
		work.expect("echo", "udp", host, 123)
	}
	work.expect("refused", "tcp", canary4, 22)
	work.expect("refused", "udp", canary6, 123)
	if got := work.lookup("udp", "10.213.0.1", "db.test"); got != db4 {
		t.Errorf("DNS answered %q", got)
	}

	var socket net.PacketConn
	must(t, work.do(func() (err error) { socket, err = net.ListenPacket("udp4", ":0"); return err }))
	for _, host := range []string{db4, other4, db4} {
		_, err := socket.WriteTo([]byte("echo"), &net.UDPAddr{IP: net.ParseIP(host), Port: 123})
		must(t, err)
		if _, from, err := socket.ReadFrom(make([]byte, 10)); err != nil || from.String() != host+":123" {
			t.Errorf("one socket's reply from %s came from %v: %v", host, from, err)
		}
	}
	r.await("the relayed datagrams", func(e egress.Event) bool {
		return e.Kind == egress.KindTunnel && e.Protocol == egress.UDP && e.Address == addr(db4) && e.Packets >= 6
	})
	stop()
	r.assertUnchanged(before)
}
