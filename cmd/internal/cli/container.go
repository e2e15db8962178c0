package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/gateway"
	"github.com/outlatch/outlatch/sandbox"
)

// startContainer starts a container and, in another, its gateway. The
// workspace has none of the hidden folders, nor anything private to the gateway.
func (a *app) startContainer(ctx context.Context, o *runOptions, hidden []string) (_ *box, err error) {
	// This gateway never runs: it checks the input here, and lists what the real one needs.
	g, err := gateway.New(o.gateway)
	if err != nil {
		return nil, err
	}
	if err := a.checkLoopback(o.gateway); err != nil {
		return nil, err
	}
	spec := o.container.spec(o)
	spec.Env = a.concealGiven(g, o.env)
	spec.Log, spec.Progress = a.gatewayLog(), a.progress(o.quiet)
	inputs := g.Inputs()
	spec.Hidden = slices.Concat(hidden, inputs.Private)
	if config := o.gateway.Config.Path; inputs.SecretInConfig {
		spec.Hidden = append(spec.Hidden, config)
	} else if config != "" {
		spec.ReadOnly = []string{config}
	}
	published, err := o.container.listen()
	if err != nil {
		return nil, err
	}
	defer func() {
		for ln := range published {
			if err != nil {
				ln.Close()
			}
		}
	}()
	if spec.Gateway, err = a.containerGateway(o, inputs); err != nil {
		return nil, err
	}
	c, err := sandbox.StartContainer(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := forwardListeners(c, o.gateway.DataDir); err != nil {
		return nil, errors.Join(err, c.Close(0))
	}
	for ln, port := range published {
		c.Publish(ln, port)
		a.log.Info(fmt.Sprintf("port %d is published at %s", port, ln.Addr()))
	}
	failed := make(chan error, 1)
	go func() {
		<-c.GatewayDone()
		failed <- errors.New("the sandbox has lost its gateway")
	}()
	exec := concealing{c.Exec(), func(pairs []string) []string { return a.concealGiven(g, pairs) }}
	return &box{main: c, exec: exec, failed: failed, close: c.Close}, nil
}

// containerGateway gathers what the gateway needs of this machine.
func (a *app) containerGateway(o *runOptions, inputs gateway.Inputs) (sandbox.ContainerGateway, error) {
	settings := attachedSettings{Options: o.gateway, Variables: map[string]string{}, Level: a.level.Level()}
	settings.Options.SocketDir, settings.Options.Own = sandbox.GatewayTemp, ownAddresses()
	for _, name := range inputs.Variables {
		settings.Variables[name] = os.Getenv(name)
	}
	g := sandbox.ContainerGateway{
		Image:    o.container.gatewayImage,
		Args:     []string{"container", "attached", "--data", o.gateway.DataDir},
		DataDir:  o.gateway.DataDir,
		Readable: slices.Concat(inputs.Public, inputs.Private),
		Loopback: loopbackPeers(inputs.Peers),
	}
	folders := []string{g.DataDir}
	if config := o.gateway.Config; config.Path != "" {
		target, err := filepath.EvalSymlinks(config.Path)
		if err != nil {
			return g, err
		}
		// The folder, because a mount of the file would keep showing what an editor has replaced.
		for _, file := range []string{config.Path, target} {
			if dir := filepath.Dir(file); dir != filepath.Dir(dir) {
				file = dir
			}
			g.Writable = append(g.Writable, file)
		}
		if config.StateDir != "" {
			folders = append(folders, filepath.Join(config.StateDir, "trusted"))
			g.Writable = append(g.Writable, folders[1])
		}
	}
	for _, dir := range folders {
		if err := gateway.MakeFolder(dir); err != nil {
			return g, err
		}
	}
	var err error
	g.Settings, err = json.Marshal(settings)
	return g, err
}

// ownAddresses keeps this machine guarded, although to the gateway it is now another.
func ownAddresses() (own []netip.Addr) {
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if p, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, p.Addr())
		}
	}
	return own
}

// loopbackPeers picks the services on this machine's loopback, such as a local Caido.
func loopbackPeers(peers []string) (loopback []netip.AddrPort) {
	for _, peer := range peers {
		if host, port, _ := net.SplitHostPort(peer); host == "localhost" {
			peer = net.JoinHostPort("127.0.0.1", port)
		}
		if addr, err := netip.ParseAddrPort(peer); err == nil && addr.Addr().IsLoopback() && !slices.Contains(loopback, addr) {
			loopback = append(loopback, addr)
		}
	}
	return loopback
}

// checkLoopback catches the flags that mean this machine, but in a container would not.
func (a *app) checkLoopback(o gateway.Options) error {
	for _, given := range o.Rules {
		rule, err := egress.ParseRule(egress.Action(given.Action), given.Text)
		if err != nil || rule.Action() == egress.Deny || rule.Name() != "localhost" && !rule.Prefix().Addr().IsLoopback() {
			continue
		}
		problem := fmt.Sprintf("%s %s: in a container, loopback is the container itself; name this machine as %s", given.From, given.Text, sandbox.HostName)
		if rule.Action() == egress.Target {
			return errors.New(problem)
		}
		a.log.Warn(problem)
	}
	for _, resolver := range o.Resolvers {
		addr, err := netip.ParseAddr(resolver)
		if withPort, _ := netip.ParseAddrPort(resolver); err != nil {
			addr = withPort.Addr()
		}
		if addr.IsLoopback() {
			return fmt.Errorf("--resolver %s: the gateway's container cannot reach this machine's loopback; name another address", resolver)
		}
	}
	// Any other address would be the gateway container's, on the engine's bridge.
	for flag, address := range map[string]string{"--listen": o.Listen, "--admin": o.Admin, "--metrics": o.Metrics} {
		if host, port, err := net.SplitHostPort(strings.TrimSpace(address)); err == nil && !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() {
			return fmt.Errorf("%s %s: with --image the gateway listens only on loopback; write 127.0.0.1:%s", flag, address, port)
		}
	}
	return nil
}

// forwardListeners makes the gateway's control socket and ports appear on this machine.
func forwardListeners(c *sandbox.Container, dataDir string) error {
	info, err := gateway.ReadInfo(dataDir)
	if err != nil {
		return err
	}
	control, err := gateway.ListenControl(dataDir)
	if err != nil {
		return err
	}
	c.Forward(control, "unix", path.Join(sandbox.GatewayTemp, filepath.Base(control.Addr().String())))
	for flag, address := range map[string]string{"--listen": info.Proxy, "--admin": info.Admin, "--metrics": info.Metrics} {
		if addr, _ := netip.ParseAddrPort(address); !addr.Addr().IsLoopback() {
			continue
		}
		ln, err := net.Listen("tcp", address)
		if err != nil {
			return fmt.Errorf("%w; choose another address with %s", err, flag)
		}
		c.Forward(ln, "tcp", address)
	}
	return nil
}

func diagnoseEngine(ctx context.Context) []finding {
	return []finding{{Name: "a sandbox on the Docker engine", Err: tryEngine(ctx), Fix: "only `run --image` needs this", Optional: true}}
}

// tryEngine runs our own `version` in a container, behind a gateway in another.
func tryEngine(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "outlatch-doctor")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	silent := &app{stderr: io.Discard, log: slog.New(slog.DiscardHandler)}
	b, err := silent.startContainer(ctx, &runOptions{args: []string{"version"}, gateway: gateway.Options{DataDir: dir}}, nil)
	if err != nil {
		return err
	}
	status, err := b.main.Run(ctx, sandbox.Command{})
	if err == nil && status != 0 {
		err = fmt.Errorf("a trivial command ended with status %d", status)
	}
	return errors.Join(err, b.close(0))
}
