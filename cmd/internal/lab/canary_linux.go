package lab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Packet is an IP packet that reached World.
type Packet struct {
	// Protocol is tcp, udp, icmp or a protocol number.
	Protocol string
	Src, Dst netip.AddrPort
}

func (p Packet) String() string { return fmt.Sprintf("%s %v > %v", p.Protocol, p.Src, p.Dst) }

// Canary sees every packet that is sent to a machine, whatever its protocol
// and whether or not anything listens.
type Canary struct {
	*Machine

	mu      sync.Mutex
	socket  int
	packets []Packet
}

// Canary adds a watched machine with web servers on ports 80 and 443, so that
// a leak would succeed.
func (l *Lab) Canary(names ...string) *Canary {
	l.t.Helper()
	return l.Machine(names...).Web(Text("canary\n")).Watch()
}

// Watch starts to capture the packets sent to the machine.
func (m *Machine) Watch() *Canary {
	l := m.lab
	l.t.Helper()
	c := &Canary{Machine: m}
	l.check(l.World.Do(func() (err error) {
		c.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		return err
	}))
	l.t.Cleanup(func() { unix.Close(c.socket) })
	// The kernel queues packets until Packets asks, so none is ever in flight
	// in a reader. Filtering there keeps other machines from filling the queue.
	l.check(attachFilter(c.socket, destinationFilter(m.addrs)...))
	l.check(unix.SetsockoptInt(c.socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 128<<20))
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	l.check(unix.Bind(c.socket, &unix.SockaddrLinklayer{Protocol: all, Ifindex: l.World.link("eth0").Attrs().Index}))
	return c
}

// Packets returns all that has arrived so far.
func (c *Canary) Packets() []Packet {
	c.lab.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	buf := make([]byte, snapLength)
	for {
		n, err := unix.Read(c.socket, buf)
		if errors.Is(err, unix.EAGAIN) {
			return slices.Clone(c.packets)
		}
		c.lab.check(err)
		clear(buf[n:])
		if p := parsePacket(buf); slices.Contains(c.addrs, p.Dst.Addr()) {
			c.packets = append(c.packets, p)
		}
	}
}

// PacketsTo returns what has arrived for one protocol and port. The port of icmp is 0.
func (c *Canary) PacketsTo(protocol string, port uint16) []Packet {
	c.lab.t.Helper()
	return slices.DeleteFunc(c.Packets(), func(p Packet) bool { return p.Protocol != protocol || p.Dst.Port() != port })
}

// AssertSilent ends the test if a packet has arrived, or if the lab's resolver
// was asked about one of the machine's names.
func (c *Canary) AssertSilent() {
	c.lab.t.Helper()
	if packets := c.Packets(); len(packets) > 0 {
		c.lab.t.Fatalf("the canary %v saw %d packets: %v", c.Names, len(packets), packets[:min(len(packets), 10)])
	}
	for _, name := range c.Names {
		if c.lab.DNS.Saw(name) {
			c.lab.t.Fatalf("the resolver was asked about the canary %s: %v", name, c.lab.DNS.Queries())
		}
	}
}

const snapLength = 128

// destinationFilter accepts packets whose destination ends like one of addrs.
func destinationFilter(addrs []netip.Addr) []bpf.Instruction {
	var program []bpf.Instruction
	// IPv4 goes first: a load beyond the end of a short packet rejects it.
	for _, addr := range slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare) {
		offset, wide := uint32(16), addr.As16()
		if addr.Is6() {
			offset = 36
		}
		program = append(program,
			bpf.LoadAbsolute{Off: offset, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(wide[12:]), SkipFalse: 1},
			bpf.RetConstant{Val: snapLength})
	}
	return append(program, bpf.RetConstant{})
}

func attachFilter(socket int, program ...bpf.Instruction) error {
	raw, err := bpf.Assemble(program)
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		filter[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	return unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
}

// parsePacket reads snapLength bytes that start with an IP header.
func parsePacket(b []byte) Packet {
	var src, dst netip.Addr
	var protocol byte
	switch b[0] >> 4 {
	case 4:
		src, dst = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
		protocol, b = b[9], b[4*(b[0]&15):]
	case 6:
		src, dst = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
		protocol, b = b[6], b[40:]
	}
	p := Packet{Src: netip.AddrPortFrom(src, binary.BigEndian.Uint16(b)), Dst: netip.AddrPortFrom(dst, binary.BigEndian.Uint16(b[2:]))}
	switch protocol {
	case unix.IPPROTO_TCP:
		p.Protocol = "tcp"
		return p
	case unix.IPPROTO_UDP:
		p.Protocol = "udp"
		return p
	case unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6:
		p.Protocol = "icmp"
	default:
		p.Protocol = fmt.Sprint(protocol)
	}
	p.Src, p.Dst = netip.AddrPortFrom(src, 0), netip.AddrPortFrom(dst, 0)
	return p
}
