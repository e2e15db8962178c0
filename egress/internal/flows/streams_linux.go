package flows

import (
	"errors"
	"net/netip"

	"github.com/ti-mo/conntrack"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/egress/internal/nft"
	"github.com/outlatch/outlatch/egress/internal/packet"
)

// From nf_conntrack_tcp.h.
const (
	tcpEstablished = 3
	beLiberal      = 0x08
	maxAckSet      = 0x20
)

func established(f conntrack.Flow) bool {
	return f.ProtoInfo.TCP != nil && f.ProtoInfo.TCP.State == tcpEstablished
}

// Streams returns the established direct TCP connections between two addresses.
func (t *Table) Streams(src, dst netip.Addr) ([]packet.Flow, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	open, err := t.conn.DumpFilter(t.filter(nft.KindDirect, nft.KindMask), nil)
	var streams []packet.Flow
	for _, entry := range open {
		if f := flowOf(entry.TupleOrig); established(entry) && f.Src.Addr() == src && f.Dst.Addr() == dst {
			streams = append(streams, f)
		}
	}
	return streams, err
}

// Excuse keeps a stream's entry usable although its packets pass the table by:
// it renews the entry, and stops its sequence numbers from being checked. It
// fails unless the stream is established, and leaves as disguise with its own port.
func (t *Table) Excuse(f packet.Flow, disguise netip.Addr) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	entry, err := t.conn.Get(conntrack.Flow{TupleOrig: tupleOf(packet.TCP, f.Src, f.Dst)})
	if err != nil {
		return err
	}
	outside := packet.Flow{Protocol: egress.TCP, Src: netip.AddrPortFrom(disguise, f.Src.Port()), Dst: f.Dst}
	if !established(entry) || entry.Mark&(nft.SlotMask|nft.KindMask) != nft.Tag(t.slot, nft.KindDirect) || flowOf(entry.TupleReply) != outside.Reverse() {
		return errors.New("the connection has ended, or is translated in another way")
	}
	// The kernel reads flags, then a mask. While it knows a highest acknowledgement, it refuses a reset that seems older.
	const flags = beLiberal<<8 | beLiberal | maxAckSet
	tcp := *entry.ProtoInfo.TCP
	tcp.OriginalFlags, tcp.ReplyFlags = flags, flags
	return t.conn.Update(conntrack.Flow{
		TupleOrig: entry.TupleOrig, TupleReply: entry.TupleReply, ProtoInfo: conntrack.ProtoInfo{TCP: &tcp},
		Timeout: uint32(setting("nf_conntrack_tcp_timeout_established")),
	})
}
