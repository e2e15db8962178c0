package nft

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// A rawStep is a step as netlink attributes, for the statements that the library cannot write.
// They are all far too short to fail to marshal.
type rawStep = []netlink.Attribute

func nest(kind uint16, attrs ...netlink.Attribute) netlink.Attribute {
	data, _ := netlink.MarshalAttributes(attrs)
	return netlink.Attribute{Type: netlink.Nested | kind, Data: data}
}

func raw(steps ...step) rawStep {
	var list rawStep
	for _, e := range slices.Concat(steps...) {
		data, _ := expr.Marshal(unix.NFPROTO_NETDEV, e)
		list = append(list, netlink.Attribute{Type: netlink.Nested | unix.NFTA_LIST_ELEM, Data: data})
	}
	return list
}

func statement(name string, attrs ...netlink.Attribute) netlink.Attribute {
	return nest(unix.NFTA_LIST_ELEM, text(unix.NFTA_EXPR_NAME, name), nest(unix.NFTA_EXPR_DATA, attrs...))
}

func rawRule(t *nftables.Table, chain string, steps ...rawStep) netlink.Message {
	return request(unix.NFT_MSG_NEWRULE, t.Family, netlink.Create|netlink.Append,
		text(unix.NFTA_RULE_TABLE, t.Name), text(unix.NFTA_RULE_CHAIN, chain), nest(unix.NFTA_RULE_EXPRESSIONS, slices.Concat(steps...)...))
}

// forwardTo sends a packet to a neighbour. It counts the hop, but checks no MTU.
func forwardTo(hop Hop) rawStep {
	const device, address, family = 1, 2, 3 // NFTA_FWD_*
	loads := raw(step{
		&expr.Immediate{Register: unix.NFT_REG_1, Data: host32(uint32(hop.Index))},
		&expr.Immediate{Register: unix.NFT_REG_2, Data: hop.Neighbour.AsSlice()},
	})
	return append(loads, statement("fwd",
		numeric(device, unix.NFT_REG_1), numeric(address, unix.NFT_REG_2), numeric(family, uint32(familyOf(hop.Neighbour).number))))
}

// rewrite replaces an address, and mends the checksums that cover it. The
// library leaves the transport's alone unless the header has one too, and IPv6's has none.
func (f family) rewrite(offset uint32, addr netip.Addr) rawStep {
	const ipv4ChecksumAt = 10
	attrs := []netlink.Attribute{
		numeric(unix.NFTA_PAYLOAD_SREG, register), numeric(unix.NFTA_PAYLOAD_BASE, unix.NFT_PAYLOAD_NETWORK_HEADER),
		numeric(unix.NFTA_PAYLOAD_OFFSET, offset), numeric(unix.NFTA_PAYLOAD_LEN, f.addr.Bytes),
		numeric(unix.NFTA_PAYLOAD_CSUM_FLAGS, unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR),
	}
	if f.number == unix.NFPROTO_IPV4 {
		attrs = append(attrs, numeric(unix.NFTA_PAYLOAD_CSUM_TYPE, unix.NFT_PAYLOAD_CSUM_INET), numeric(unix.NFTA_PAYLOAD_CSUM_OFFSET, ipv4ChecksumAt))
	}
	return append(raw(step{&expr.Immediate{Register: register, Data: addr.AsSlice()}}), statement("payload", attrs...))
}
