package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/outlatch/outlatch/gateway"
	"github.com/outlatch/outlatch/sandbox"
)

// startNative starts a sandbox on the host's files and its gateway. The
// sandbox sees none of the hidden folders, nor anything private to the gateway.
func (a *app) startNative(ctx context.Context, o *runOptions, hidden []string) (*box, error) {
	g, err := gateway.New(o.gateway)
	if err != nil {
		return nil, err
	}
	s, err := sandbox.Create(o.spec)
	if err != nil {
		return nil, err
	}
	// The link goes before the gateway does, which would otherwise leave it closed behind rules.
	starting, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	link := s.Link()
	unwatch := context.AfterFunc(ctx, func() {
		_ = s.Stop(0) // Close reports the same
		abandon()
	})
	running, err := startGateway(starting, g, gateway.Link{Interface: link.Interface, Enter: link.Enter, Process: link.Process})
	if !unwatch() {
		if <-starting.Done(); err == nil {
			_ = running.stop()
		}
		err = ctx.Err()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	failed := make(chan error, 1)
	go func() {
		<-running.done
		failed <- cmp.Or(running.err, errors.New("the gateway stopped"))
	}()
	runner := concealing{s, func(pairs []string) []string { return a.concealGiven(g, pairs) }}
	b := &box{main: runner, exec: runner, failed: failed, close: func(grace time.Duration) error {
		return errors.Join(s.Stop(grace), running.stop(), s.Close())
	}}

	info, inputs := g.Info(), g.Inputs()
	view := sandbox.Gateway{
		CA:      []byte(info.CA),
		Environ: g.Conceal(os.Environ()),
		Env:     slices.Concat(a.concealGiven(g, o.env), info.Environment[""]),
		Hidden:  slices.Concat([]string{o.gateway.DataDir}, hidden, inputs.Private),
	}
	if inputs.SecretInConfig {
		view.Hidden = append(view.Hidden, info.ConfigFile)
	} else if info.ConfigFile != "" {
		view.ReadOnly = []string{info.ConfigFile}
	}
	if err := s.Prepare(view); err != nil {
		return nil, errors.Join(err, b.close(0))
	}
	return b, nil
}

// concealGiven drops the pairs of --env that would carry a secret into the sandbox.
func (a *app) concealGiven(g *gateway.Gateway, pairs []string) []string {
	kept := g.Conceal(pairs)
	for _, pair := range pairs {
		if name, _, _ := strings.Cut(pair, "="); !slices.Contains(kept, pair) {
			a.log.Warn("--env " + name + " is left out, because it holds a secret")
		}
	}
	return kept
}

// concealing is a runner that filters each command's variables.
type concealing struct {
	sandbox.Runner
	conceal func([]string) []string
}

func (c concealing) Run(ctx context.Context, cmd sandbox.Command) (int, error) {
	cmd.Env = c.conceal(cmd.Env)
	return c.Runner.Run(ctx, cmd)
}
