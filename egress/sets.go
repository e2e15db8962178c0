package egress

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// namedSets lists the hosts that each tool fetches from by default. A set
// names no shared storage domain, on which anyone could host anything.
var namedSets = map[string][]string{
	"apk": {"dl-cdn.alpinelinux.org"},
	"apt": {
		"deb.debian.org", "security.debian.org",
		"archive.ubuntu.com", "*.archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com",
		"http.kali.org", "kali.download",
	},
	"cargo": {"crates.io", "index.crates.io", "static.crates.io", "static.rust-lang.org"},
	"github": {
		"github.com", "api.github.com", "codeload.github.com",
		"raw.githubusercontent.com", "objects.githubusercontent.com", "release-assets.githubusercontent.com",
	},
	"go":       {"proxy.golang.org", "sum.golang.org"},
	"maven":    {"repo.maven.apache.org", "repo1.maven.org"},
	"npm":      {"registry.npmjs.org", "registry.yarnpkg.com"},
	"pypi":     {"pypi.org", "files.pythonhosted.org"},
	"rubygems": {"rubygems.org", "index.rubygems.org"},
}

func (r *Rule) setNamed(name string) error {
	hosts, ok := namedSets[name]
	switch {
	case !ok:
		return fmt.Errorf("there is no such set; the sets are %s", strings.Join(NamedSets(), ", "))
	case r.action == Target:
		return errors.New("a named set cannot be a target; allow it instead")
	case r.action == Deny:
		r.ports, r.whole = allPorts, !r.narrowed()
	default:
		r.ports = standardPorts
	}
	for _, host := range hosts {
		domain, subdomains := strings.CutPrefix(host, "*.")
		r.hosts = append(r.hosts, hostPattern{name: domain, subdomains: subdomains})
	}
	r.text = r.formatMethods() + "@" + name
	return nil
}

// NamedSets returns the rules that stand for a set of hosts, such as "@pypi", in order.
func NamedSets() []string {
	names := slices.Sorted(maps.Keys(namedSets))
	for i, name := range names {
		names[i] = "@" + name
	}
	return names
}
