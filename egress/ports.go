package egress

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A PortRange holds the ports from First to Last, both included.
type PortRange struct{ First, Last uint16 }

// Ports is a set of ports: ranges in order that neither touch nor overlap.
// Its methods never change it.
type Ports []PortRange

var (
	allPorts       = Ports{{0, math.MaxUint16}}
	standardPorts  = portsOf(80, 443)
	usualWebPorts  = portsOf(80, 443, 3000, 5000, 8000, 8080, 8443, 8888)
	portsForScheme = map[string]Ports{"": standardPorts, "http": portsOf(80), "https": portsOf(443)}
)

func portsOf(ports ...uint16) Ports {
	var set Ports
	for _, port := range ports {
		set = append(set, PortRange{port, port})
	}
	return set.Union(nil)
}

// ParsePorts reads a list such as "22,80,8000-8100", or "*" for every port.
func ParsePorts(s string) (Ports, error) {
	if s == "*" {
		return slices.Clone(allPorts), nil
	}
	var set Ports
	for item := range strings.SplitSeq(s, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
		last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
		switch {
		case errFirst != nil || errLast != nil || last == 0:
			return nil, fmt.Errorf("bad port %q: use a number from 1 to 65535, a range such as 8000-8100, or *", item)
		case first > last:
			return nil, fmt.Errorf("the port range %q runs backwards: write %d-%d", item, last, first)
		}
		set = append(set, PortRange{uint16(first), uint16(last)})
	}
	return set.Union(nil), nil
}

// Contains reports whether port is in the set.
func (p Ports) Contains(port uint16) bool {
	for _, r := range p {
		if port <= r.Last {
			return port >= r.First
		}
	}
	return false
}

// Union returns the ports that are in either set. The ranges given may be in any order.
func (p Ports) Union(other Ports) Ports {
	all := slices.Concat(p, other)
	slices.SortFunc(all, func(a, b PortRange) int { return cmp.Compare(a.First, b.First) })
	merged := all[:0]
	for _, r := range all {
		if n := len(merged); n > 0 && int(r.First) <= int(merged[n-1].Last)+1 {
			merged[n-1].Last = max(merged[n-1].Last, r.Last)
			continue
		}
		merged = append(merged, r)
	}
	return merged
}

// Without returns the ports of p that are not in other.
func (p Ports) Without(other Ports) Ports {
	var rest Ports
	for _, r := range p {
		next := int(r.First)
		for _, cut := range other {
			if int(cut.Last) < next || cut.First > r.Last {
				continue
			}
			if int(cut.First) > next {
				rest = append(rest, PortRange{uint16(next), cut.First - 1})
			}
			next = int(cut.Last) + 1
		}
		if next <= int(r.Last) {
			rest = append(rest, PortRange{uint16(next), r.Last})
		}
	}
	return rest
}

// String returns the set as "22,80,8000-8100".
func (p Ports) String() string {
	items := make([]string, len(p))
	for i, r := range p {
		items[i] = strconv.Itoa(int(r.First))
		if r.Last != r.First {
			items[i] += "-" + strconv.Itoa(int(r.Last))
		}
	}
	return strings.Join(items, ",")
}
