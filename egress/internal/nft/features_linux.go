package nft

import (
	"errors"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/outlatch/outlatch/egress/internal/packet"
)

// A Feature is something that our tables need of the kernel.
type Feature struct {
	Name    string
	Modules string
	Err     error
}

// TryFeatures loads a rule that uses each feature. It is for a throw-away namespace, where it leaves them.
func (c *Conn) TryFeatures() []Feature {
	features := []Feature{{"nftables tables owned by a process", "nf_tables", c.own(lockTable)}}
	try := func(name, modules string, build func(*batch)) {
		features = append(features, Feature{name, modules, c.commit(func(b *batch) {
			b.replace(inet(policyPrefix))
			build(b)
		})})
	}
	rule := func(name, modules string, steps ...step) {
		try(name, modules, func(b *batch) { b.filter("try", nftables.ChainHookPrerouting, 0).rule(steps...) })
	}
	rule("nftables connection tracking", "nft_ct", established, setFlowMark(Answered, 0))
	rule("nftables route lookups", "nft_fib_inet", toLocal)
	rule("nftables reject", "nft_reject_inet", prohibit)
	rule("nftables log", "nft_log", logTo(Group(1), LogDenied))
	rule("nftables rate limits", "nft_limit", step{&expr.Limit{Rate: 1, Unit: expr.LimitTimeSecond}})
	try("nftables sets", "nf_tables", newContents().addPorts)
	try("nftables NAT", "nft_chain_nat, nft_redir and nft_masq", func(b *batch) {
		b.hook("divert", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, 0).rule(redirect(packet.TCP, 1))
		b.hook("disguise", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, 0).rule(step{&expr.Masq{}})
	})
	try("nftables egress hook (for a sidecar; Linux 5.16)", "nf_tables", func(b *batch) {
		(&Policy{layout: &Layout{Sidecar: true}, table: b.table}).writeFrames(b, []string{"lo"})
	})
	latch, err := c.Latch(Layout{Link: "try0", Slot: 1, Proxy: 1, DNSStreams: 2, DNSPackets: 3, Hold: true})
	if err == nil && !latch.Hold {
		features = append(features, Feature{"nftables queue (for truthful connect scans)", "nft_queue, or nft_compat and xt_NFQUEUE", errors.New("no rule can queue a packet")})
	} else if err == nil {
		features = append(features, Feature{Name: "nftables queue (for truthful connect scans)"})
		err = latch.Policy().Load(new(Plan))
	}
	return append(features, Feature{"the gateway's whole ruleset", "named above", err})
}
