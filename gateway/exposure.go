package gateway

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/outlatch/outlatch/gateway/internal/config"
)

// Inputs are what a gateway reads besides its data folder and its config file.
type Inputs struct {
	// Public files are only certificates. Private files hold keys and secrets.
	Public, Private []string
	// Variables hold secrets.
	Variables []string
	// Peers are the services that the gateway itself calls, as host:port.
	Peers []string
	// SecretInConfig is set when the config file itself holds a password.
	SecretInConfig bool
}

// Inputs returns what must go with the gateway when it runs elsewhere, and
// what must be kept from a workload that shares its files or environment.
func (g *Gateway) Inputs() Inputs {
	p := g.file.Proxy
	in := Inputs{
		Public:         append([]string{p.CACert, g.file.Admin.TLSCert}, p.ExtraCAs...),
		Private:        []string{p.CAKey, g.file.Admin.TLSKey},
		SecretInConfig: p.Upstream.URL != nil && p.Upstream.URL.User != nil,
	}
	for _, c := range p.ClientCertificates {
		in.Public, in.Private = append(in.Public, c.Cert), append(in.Private, c.Key)
	}
	for _, c := range g.file.Clients {
		in.Private, in.Variables = append(in.Private, c.PasswordFile), append(in.Variables, c.PasswordEnv)
	}
	for _, secrets := range g.secrets() {
		for _, s := range secrets {
			in.Private, in.Variables = append(in.Private, s.File), append(in.Variables, s.Variable())
		}
	}
	in.addPeer(p.Upstream.URL)
	g.caidoInputs(&in)
	g.telemetryInputs(&in)
	for _, list := range []*[]string{&in.Public, &in.Private, &in.Variables} {
		*list = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(*list))), func(s string) bool { return s == "" })
	}
	return in
}

func (in *Inputs) addPeer(u *url.URL) {
	if u != nil {
		ports := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}
		in.Peers = append(in.Peers, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), ports[u.Scheme])))
	}
}

// secrets returns the secrets by client; "" is the default one.
func (g *Gateway) secrets() map[string][]config.Secret {
	given, _ := g.options.secrets() // New has checked them
	all := map[string][]config.Secret{"": slices.Concat(g.file.Secrets, given)}
	for _, c := range g.file.Clients {
		all[c.Name] = c.Secrets
	}
	return all
}

func (g *Gateway) placeholders() map[string][]string {
	environment := map[string][]string{}
	for client, secrets := range g.secrets() {
		for _, s := range secrets {
			environment[client] = append(environment[client], s.Name+"="+s.Placeholder())
		}
	}
	return environment
}

// minCopyLength keeps a secret such as "1" from taking unrelated variables with it.
const minCopyLength = 8

// Conceal returns environ without the variables that secrets come from, and
// without any that holds a copy of a secret under another name.
func (g *Gateway) Conceal(environ []string) []string {
	variables, credentials := g.Inputs().Variables, g.policy.Credentials()
	return slices.DeleteFunc(slices.Clone(environ), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		for _, c := range credentials {
			if len(c.Value) >= minCopyLength && strings.Contains(value, c.Value) {
				return true
			}
		}
		return slices.Contains(variables, name)
	})
}
