package config

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/outlatch/outlatch/egress"
)

// Caido is the [caido] table.
type Caido struct {
	Mirror    CaidoURL `toml:"mirror"`
	Filter    string   `toml:"filter"`
	TokenFile string   `toml:"token_file"`

	Proxy    CaidoURL `toml:"proxy"`
	CA       string   `toml:"ca"`
	Required bool     `toml:"required"`

	API      bool       `toml:"api"`
	APIHosts []HostName `toml:"api_hosts"`
}

func (f *File) checkCaido() error {
	f.anchor(&f.Caido.TokenFile, &f.Caido.CA)
	return nil
}

// A CaidoURL is where a Caido instance listens. It may be written as host:port,
// or pasted from the browser or from a GraphQL client.
type CaidoURL struct{ URL *url.URL }

// UnmarshalText implements [encoding.TextUnmarshaler]. Its errors do not repeat the text.
func (c *CaidoURL) UnmarshalText(text []byte) error {
	s := strings.TrimSpace(string(text))
	if !strings.Contains(s, "://") {
		s = "http://" + s
	}
	bad := errors.New("bad Caido URL: write its address, as in http://127.0.0.1:8080")
	u, err := url.Parse(s)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return bad
	}
	if u.User != nil {
		return errors.New("bad Caido URL: Caido takes no user or password; a token goes in a token file")
	}
	if _, err := egress.ParseHost(u.Hostname()); err != nil {
		return bad
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return bad
	}
	path := strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/graphql")
	c.URL = &url.URL{Scheme: u.Scheme, Host: u.Host, Path: path}
	return nil
}

// A HostName is a canonical host, with no port and no wildcard.
type HostName struct{ egress.Host }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (h *HostName) UnmarshalText(text []byte) error {
	host, err := egress.ParseHost(strings.TrimSpace(string(text)))
	if err != nil {
		return fmt.Errorf("bad host %q: write one name, such as caido.example.com, with no port", text)
	}
	h.Host = host
	return nil
}
