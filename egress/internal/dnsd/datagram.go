package dnsd

import (
	"bytes"
	"net"
	"runtime"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	batchSize = 16
	// Queries are far smaller than this, even with padding.
	maxQuerySize = 1500
)

// A datagram is a packet, its peer and its control messages.
type datagram = ipv4.Message

// A datagramSocket moves several packets in one system call where it can.
type datagramSocket struct {
	net.PacketConn
	batches *ipv4.PacketConn // its batch methods serve both families
}

func newDatagramSocket(conn net.PacketConn) datagramSocket {
	udp, ok := conn.(*net.UDPConn)
	if !ok || runtime.GOOS != "linux" {
		return datagramSocket{PacketConn: conn}
	}
	socket := datagramSocket{conn, ipv4.NewPacketConn(udp)}
	if addrOf(udp.LocalAddr()).IsUnspecified() {
		// One of these fails on a socket of a single family.
		_ = socket.batches.SetControlMessage(ipv4.FlagDst, true)
		_ = ipv6.NewPacketConn(udp).SetControlMessage(ipv6.FlagDst, true)
	}
	return socket
}

func newBatch() []datagram {
	batch := make([]datagram, batchSize)
	for i := range batch {
		batch[i].Buffers = [][]byte{make([]byte, maxQuerySize)}
		batch[i].OOB = append(ipv4.NewControlMessage(ipv4.FlagDst), ipv6.NewControlMessage(ipv6.FlagDst)...)
	}
	return batch
}

// read waits for one packet, and takes as many as have arrived.
func (s datagramSocket) read(batch []datagram) (n int, err error) {
	if s.batches != nil {
		return s.batches.ReadBatch(batch, 0)
	}
	batch[0].N, batch[0].Addr, err = s.ReadFrom(batch[0].Buffers[0])
	return 1, err
}

// write skips a reply that fails: its client asks again, as after any lost packet.
func (s datagramSocket) write(replies ...datagram) {
	for len(replies) > 0 {
		var sent int
		if s.batches != nil {
			sent, _ = s.batches.WriteBatch(replies, 0)
		} else {
			_, _ = s.WriteTo(replies[0].Buffers[0], replies[0].Addr)
		}
		replies = replies[max(sent, 1):]
	}
}

// A replySource makes replies leave from the address that was asked. A socket
// on the wildcard address could choose another, which neither the client nor
// the kernel's NAT would take for the reply.
type replySource struct{ received, control []byte }

// controlFor returns the control message for a reply to query, which is never modified.
func (r *replySource) controlFor(query *datagram) []byte {
	received := query.OOB[:query.NN]
	if bytes.Equal(received, r.received) {
		return r.control
	}
	var v4 ipv4.ControlMessage
	var v6 ipv6.ControlMessage
	r.received, r.control = bytes.Clone(received), nil
	if v4.Parse(received) == nil && v4.Dst != nil {
		r.control = (&ipv4.ControlMessage{Src: v4.Dst}).Marshal()
	} else if v6.Parse(received) == nil && v6.Dst.To4() != nil {
		r.control = (&ipv4.ControlMessage{Src: v6.Dst}).Marshal()
	} else if v6.Dst != nil {
		r.control = (&ipv6.ControlMessage{Src: v6.Dst}).Marshal()
	}
	return r.control
}
