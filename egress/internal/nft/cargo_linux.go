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
const sourcePortAt, portAt, sequenceAt, acknowledgementAt, flagsAt = 0, 2, 4, 8, 13

// writeCargo writes the rules that pick a lane's packets out.
func (l *Latch) writeCargo(b *batch, cargo Cargo, path Path) {
	out := b.device("out", nftables.ChainHookIngress, path.Back.Device)
	back := b.device("back", nftables.ChainHookIngress, path.Out.Device)
	f := familyOf(path.Disguise)
	sent := slices.Concat(f.forwardable(packet.TCP), f.has(f.src, cargo.Src.Addr()), f.has(f.dst, cargo.Dst.Addr()))
	received := slices.Concat(f.forwardable(packet.TCP), f.has(f.src, cargo.Dst.Addr()), f.has(f.dst, path.Disguise))
	if cargo.IsScan() {
		l.writeScan(out, back, sent, received, cargo, path)
		return
	}
	// Connection tracking must see a connection end.
	midstream := flags(tcpFIN|tcpSYN|tcpRST, 0)
	ours, theirs := wire16(cargo.Src.Port()), wire16(cargo.Dst.Port())
	out.rule(sent, field(sourcePortAt, slices.Concat(ours, theirs)), midstream, goTo(toPeer))
	back.rule(received, field(sourcePortAt, slices.Concat(theirs, ours)), midstream, goTo(toWorkload))
}

// writeScan leaves probes to the usual way until it has met a reply. That proves
// that they are forwarded, and that their replies come as the path says:
// connection tracking, which would take them on any device, will know nothing of them.
func (l *Latch) writeScan(out, back chain, sent, received step, cargo Cargo, path Path) {
	b, f, port := out.b, familyOf(path.Disguise), wire16(cargo.Src.Port())
	proof := b.set(&nftables.Set{Name: "answered", KeyType: nftables.TypeInetProto, Dynamic: true, Size: 1})
	prove := step{network(f.next, 1), &expr.Dynset{SrcRegKey: register, SetName: proof.Name, SetID: proof.ID, Operation: unix.NFT_DYNSET_OP_ADD}}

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
	probes.rule(flags(0xff, tcpSYN), field(sequenceAt, first), l.log(LogPassed), goTo(toPeer))
	probes.rule(flags(0xff, tcpRST), field(sequenceAt, next), goTo(toPeer))
	out.rule(sent, field(sourcePortAt, port), within(transport(portAt, 2, register), ports), within(network(f.next, 1), proof), goTo(probes.Name))
	back.rule(received, field(portAt, port), field(acknowledgementAt, next), prove, goTo(toWorkload))

	const quotedAt = 8 // in an ICMP error
	probeAt := quotedAt + f.headerLength
	for _, kind := range f.icmpErrors {
		back.rule(f.forwardable(f.icmp), f.has(f.dst, path.Disguise), field(0, []byte{kind}),
			field(quotedAt+f.next, []byte{packet.TCP}), field(quotedAt+f.src, path.Disguise.AsSlice()), field(quotedAt+f.dst, cargo.Dst.Addr().AsSlice()),
			field(probeAt+sourcePortAt, port), field(probeAt+sequenceAt, first), f.rewriteQuoted(quotedAt, cargo.Src.Addr()), goTo(toWorkload))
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

func flags(mask, value byte) step {
	return masked(transport(flagsAt, 1, register), []byte{mask}, []byte{value})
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
