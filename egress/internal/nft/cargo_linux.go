package nft

import (
	"math"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/outlatch/outlatch/egress/internal/packet"
)

// Offsets in a TCP header.
const sourcePortAt, portAt, sequenceAt, acknowledgementAt = 0, 2, 4, 8

// writeCargo writes the rules that pick a lane's packets out.
func (l *Latch) writeCargo(b *batch, cargo Cargo, path Path) {
	workload, peer, port := cargo.Src.Addr(), cargo.Dst.Addr(), wire16(cargo.Src.Port())
	f := familyOf(peer)
	proof := b.set(&nftables.Set{Name: "answered", KeyType: nftables.TypeInetProto, Dynamic: true, Size: 1})
	prove := step{meta(expr.MetaKeyL4PROTO), &expr.Dynset{SrcRegKey: register, SetName: proof.Name, SetID: proof.ID, Operation: unix.NFT_DYNSET_OP_ADD}}
	proven := within(meta(expr.MetaKeyL4PROTO), proof)

	sent := slices.Concat(f.forwardable(packet.TCP), f.has(f.src, workload), f.has(f.dst, peer), field(sourcePortAt, port), proven)
	received := slices.Concat(f.forwardable(packet.TCP), f.has(f.src, peer), f.has(f.dst, path.Disguise), field(portAt, port))
	out := b.device("out", nftables.ChainHookIngress, path.Back.Device)
	back := b.device("back", nftables.ChainHookIngress, path.Out.Device)

	if cargo.Ports == nil {
		// Connection tracking must see a connection end.
		midstream := tcpFlags(tcpFIN|tcpSYN|tcpRST, 0)
		out.rule(sent, field(portAt, wire16(cargo.Dst.Port())), midstream, goTo(toPeer))
		back.rule(received, field(sourcePortAt, wire16(cargo.Dst.Port())), midstream, prove, goTo(toWorkload))
		return
	}

	ports := b.set(&nftables.Set{Name: "ports", KeyType: nftables.TypeInetService, Interval: true})
	var edges []nftables.SetElement
	for _, r := range cargo.Ports {
		edges = append(edges, nftables.SetElement{Key: wire16(r.First)})
		if r.Last < math.MaxUint16 {
			edges = append(edges, nftables.SetElement{Key: wire16(r.Last + 1), IntervalEnd: true})
		}
	}
	b.add(ports, edges)

	// The sequence number tells a scan's packets from those of any other flow that has the same ports.
	first, next := wire32(cargo.Sequence), wire32(cargo.Sequence+1)
	probes := b.chain("probes")
	probes.rule(tcpFlags(0xff, tcpSYN), field(sequenceAt, first), l.log(LogPassed), goTo(toPeer))
	probes.rule(tcpFlags(0xff, tcpRST), field(sequenceAt, next), goTo(toPeer))
	out.rule(sent, within(transport(portAt, 2, register), ports), goTo(probes.Name))
	back.rule(received, within(transport(sourcePortAt, 2, register), ports), field(acknowledgementAt, next), prove, goTo(toWorkload))

	const quotedAt = 8 // in an ICMP error
	probeAt := quotedAt + f.headerLength
	for _, kind := range f.icmpErrors {
		back.rule(f.forwardable(f.icmp), f.has(f.dst, path.Disguise), field(0, []byte{kind}),
			field(quotedAt+f.next, []byte{packet.TCP}), field(quotedAt+f.src, path.Disguise.AsSlice()), field(quotedAt+f.dst, peer.AsSlice()),
			field(probeAt+sourcePortAt, port), field(probeAt+sequenceAt, first), f.rewriteQuoted(quotedAt, workload), goTo(toWorkload))
	}
}

// forwardable matches a frame that is addressed to this host and has no VLAN tag,
// with a packet that has hops left, is no fragment, and has no options or extensions.
func (f family) forwardable(number byte) step {
	const etherTypeAt, fragmentAt, fragmentBits, shortestIPv4 = 12, 6, 0x3fff, 0x45
	match := slices.Concat(
		equal(&expr.Payload{DestRegister: register, Base: expr.PayloadBaseLLHeader, Offset: etherTypeAt, Len: 2}, wire16(f.etherType)...),
		equal(network(f.next, 1), number),
		equal(meta(expr.MetaKeyPKTTYPE), unix.PACKET_HOST),
		compare(network(f.hops, 1), expr.CmpOpGt, 1))
	if f.number == unix.NFPROTO_IPV6 {
		return match
	}
	return slices.Concat(match, equal(network(0, 1), shortestIPv4), masked(network(fragmentAt, 2), wire16(fragmentBits), wire16(0)))
}

func (f family) has(offset uint32, addr netip.Addr) step {
	return equal(f.load(offset, register), addr.AsSlice()...)
}

func field(offset uint32, value []byte) step {
	return equal(transport(offset, uint32(len(value)), register), value...)
}

func within(load expr.Any, set *nftables.Set) step {
	return step{load, &expr.Lookup{SourceRegister: register, SetName: set.Name, SetID: set.ID}}
}

// rewriteQuoted replaces the source of the packet that an ICMP error quotes. The
// checksums within the quote go stale: newer kernels let a rule mend only ICMP's own.
func (f family) rewriteQuoted(quotedAt uint32, addr netip.Addr) step {
	const icmpChecksumAt = 2
	return step{&expr.Immediate{Register: register, Data: addr.AsSlice()}, &expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: quotedAt + f.src, Len: f.addr.Bytes,
		CsumType: expr.CsumTypeInet, CsumOffset: icmpChecksumAt,
	}}
}
