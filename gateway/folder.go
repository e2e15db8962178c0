package gateway

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/outlatch/outlatch/egress/enforce"
	"github.com/outlatch/outlatch/gateway/internal/owner"
	"github.com/outlatch/outlatch/mitm"
)

// The files of a data folder, beside the CA's and the store's.
const (
	lockFile   = "lock"
	tokenFile  = "token"
	infoFile   = "gateway.json"
	socketFile = "control.sock"
)

// A dataFolder is a data folder that this process holds.
type dataFolder struct {
	dir  string
	lock *flock.Flock
}

// claimPatience lets a gateway that was just killed, or is just ending, let go.
const claimPatience = time.Second

func claim(dir string) (*dataFolder, error) {
	f := &dataFolder{dir: dir, lock: flock.New(filepath.Join(dir, lockFile))}
	ctx, cancel := context.WithTimeout(context.Background(), claimPatience)
	defer cancel()
	err := owner.MkdirAll(dir)
	if err == nil {
		_, err = f.lock.TryLockContext(ctx, claimPatience/20)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another gateway is using the data folder %s; stop it, or choose another with --data", dir)
	}
	if err == nil {
		err = owner.Inherit(f.lock.Path())
	}
	if err != nil {
		f.release()
		return nil, fmt.Errorf("cannot use the data folder: %w; choose another with --data", err)
	}
	return f, nil
}

func (f *dataFolder) release() { f.lock.Close() }

func (f *dataFolder) ca() (*mitm.CA, error) {
	ca, err := mitm.LoadOrCreateCA(f.dir)
	if err != nil {
		return nil, err
	}
	return ca, errors.Join(owner.Inherit(filepath.Join(f.dir, "ca.crt")), owner.Inherit(filepath.Join(f.dir, "ca.key")))
}

// token returns the admin token, which is made once and kept.
func (f *dataFolder) token() (string, error) {
	path := filepath.Join(f.dir, tokenFile)
	content, err := os.ReadFile(path)
	if token := strings.TrimSpace(string(content)); token != "" || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	token := rand.Text()
	return token, owner.WriteFile(path, []byte(token+"\n"))
}

// Info is what a gateway's users need to know of it.
type Info struct {
	Name    string    `json:"name"`
	Started time.Time `json:"started"`
	// Topology names the mode, and HoldsAgainst the kind of workload that it confines.
	Topology     string `json:"topology"`
	HoldsAgainst string `json:"holds_against"`
	Audit        bool   `json:"audit"`
	ConfigFile   string `json:"config_file,omitempty"`

	// Proxy, Admin and Metrics are the addresses of the listeners that are on.
	Proxy   string `json:"proxy,omitempty"`
	Admin   string `json:"admin,omitempty"`
	Metrics string `json:"metrics,omitempty"`
	// Console is the console's URL, with the admin token.
	Console string `json:"console,omitempty"`

	// CA is the PEM certificate that workloads must trust.
	CA string `json:"ca"`
	// Environment holds NAME=PLACEHOLDER for each secret, under every client's name; "" is the default one.
	Environment map[string][]string `json:"environment,omitempty"`
}

func (g *Gateway) describe(topology enforce.Topology, l *listeners, token string) Info {
	info := Info{
		Name: g.options.Name, Started: time.Now(),
		Topology: topology.String(), HoldsAgainst: topology.HoldsAgainst(),
		Audit: g.options.Audit || g.file.Egress.Audit, ConfigFile: g.file.Path,
		Proxy: reachableAt(l.proxy), Admin: reachableAt(l.admin), Metrics: reachableAt(l.metrics),
		CA:          string(g.proxyConf.CA.PEM()),
		Environment: g.policy.Placeholders(),
	}
	if scheme := "http"; info.Admin != "" {
		if g.adminTLS != nil {
			scheme = "https"
		}
		info.Console = scheme + "://" + info.Admin + "/#token=" + token
	}
	return info
}

func (f *dataFolder) publish(info Info) error {
	content, err := json.MarshalIndent(info, "", "  ")
	if err != nil {
		return err
	}
	return owner.WriteFile(filepath.Join(f.dir, infoFile), append(content, '\n'))
}

// republish keeps the placeholders in the data folder in step with a reload.
func (g *Gateway) republish(folder *dataFolder) {
	info := g.info
	info.Environment = g.policy.Placeholders()
	if err := folder.publish(info); err != nil {
		g.options.Logger.Warn("cannot update "+infoFile+", so `outlatch env` may lack new secrets", "error", err)
	}
}

// ReadInfo describes the gateway that last became ready in a data folder.
// If there was none, the error is [fs.ErrNotExist].
func ReadInfo(dir string) (Info, error) {
	var info Info
	content, err := os.ReadFile(filepath.Join(dir, infoFile))
	if err != nil {
		return info, err
	}
	if err := json.Unmarshal(content, &info); err != nil {
		return info, fmt.Errorf("%s is damaged: %w; the gateway's next start writes it anew", filepath.Join(dir, infoFile), err)
	}
	return info, nil
}

// CA returns the PEM certificate that the gateway signs with. If it has none
// yet, one is made in the data folder, so that clients can be set up before the first start.
func (g *Gateway) CA() ([]byte, error) {
	if ca := g.proxyConf.CA; ca != nil {
		return ca.PEM(), nil
	}
	folder, err := claim(g.options.DataDir)
	if err != nil {
		return nil, err
	}
	defer folder.release()
	ca, err := folder.ca()
	if err != nil {
		return nil, err
	}
	return ca.PEM(), nil
}

// MakeFolder makes a private folder and any that are missing above it. When
// root does so in a user's folder, as under sudo, they belong to that user.
func MakeFolder(dir string) error { return owner.MkdirAll(dir) }
