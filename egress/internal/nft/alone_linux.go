package nft

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Alone returns an error unless the latch and its policy are the only rules with
// a say about packets between its link and a device. A [Lane] would pass others by.
func (l *Latch) Alone(device string) error {
	for _, f := range legacyFamilies {
		if names, _ := os.ReadFile(f.names); len(names) > 0 {
			return fmt.Errorf("%s is in use", f.command)
		}
	}
	chains, err := l.conn.chains()
	if err != nil {
		return err
	}
	for _, ch := range slices.DeleteFunc(chains, func(ch *nftables.Chain) bool { return !seesForwarded(ch) }) {
		prefix, link, _ := strings.Cut(ch.Table.Name, "-")
		ours := prefix == transitTable || link != "" && (prefix == policyPrefix || prefix == latchPrefix || strings.HasPrefix(prefix, lanePrefix))
		if ours && link != device {
			continue
		}
		rules, err := l.conn.get(request(unix.NFT_MSG_GETRULE, ch.Table.Family, netlink.Dump,
			text(unix.NFTA_RULE_TABLE, ch.Table.Name), text(unix.NFTA_RULE_CHAIN, ch.Name)))
		if err != nil {
			return err
		}
		if len(rules) > 0 || ch.Policy != nil && *ch.Policy == nftables.ChainPolicyDrop {
			return fmt.Errorf("the chain %s of table %s sees forwarded packets", ch.Name, ch.Table.Name)
		}
	}
	return nil
}

func seesForwarded(ch *nftables.Chain) bool {
	if ch.Hooknum == nil {
		return false
	}
	switch ch.Table.Family {
	case nftables.TableFamilyINet, nftables.TableFamilyIPv4, nftables.TableFamilyIPv6:
		return *ch.Hooknum != unix.NF_INET_LOCAL_IN && *ch.Hooknum != unix.NF_INET_LOCAL_OUT
	case nftables.TableFamilyNetdev:
		return true
	}
	return false
}
