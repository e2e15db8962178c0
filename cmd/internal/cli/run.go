package cli

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/outlatch/outlatch/cmd/internal/running"
	"github.com/outlatch/outlatch/gateway"
	"github.com/outlatch/outlatch/sandbox"
)

// runOptions are what `run` was asked to do.
type runOptions struct {
	spec      sandbox.Spec
	container containerFlags
	flags     gatewayFlags
	args      []string
	// env holds the pairs of --env.
	env           []string
	detach, quiet bool
	// hasWorkspace is set if --workspace was given. If not, spec has the current folder.
	hasWorkspace bool

	// The rest is settled before a sandbox starts.

	// gateway has its Name and DataDir, and its config file is trusted.
	gateway gateway.Options
	// terminal is set if the command will be given a terminal.
	terminal bool
}

// A box is a sandbox, of either kind, whose gateway is ready.
type box struct {
	// main runs the command of `run`, at most once; exec runs any later ones.
	main, exec sandbox.Runner
	// failed delivers the cause if the gateway stops by itself.
	failed <-chan error
	// close ends the workload, by force after grace, then flushes the gateway and removes both.
	close func(grace time.Duration) error
}

func (a *app) runCommand() *cobra.Command {
	o := new(runOptions)
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command behind a gateway",
		Long: `Run a command whose only way out is a gateway that enforces the policy and records.

The command trusts the gateway's CA and needs no proxy settings. With --image it runs
in a container. Without, it runs on your files: the network is confined, and the file
system is not. Under sudo it runs as you, and raw sockets work; without root, direct
rules are relayed.

The exit status is the command's; 125 is outlatch's own failure.`,
		Example: `  outlatch run --allow @pypi -- pip install requests
  sudo outlatch run --target staging.example.com -- nmap -sS staging.example.com
  outlatch run --detach --name agent --allow api.example.com`,
		Annotations:           map[string]string{passesStatus: ""},
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			o.args = args
			if err := o.check(); err != nil {
				return err
			}
			return a.run(cmd.Context(), o)
		},
	}
	f := cmd.Flags()
	f.SetInterspersed(false)
	o.flags.add(f)
	f.StringVar(&o.spec.Name, "name", "", "`name` of the sandbox (default: from the workspace)")
	f.StringVar(&o.spec.Workspace, "workspace", "", "`folder` where the command starts; in a container it is copied to /workspace")
	f.StringVarP(&o.spec.User, "user", "u", "", "run as this `user`, a name or UID[:GID] (default: whoever called sudo)")
	f.StringSliceVar(&o.spec.Capabilities, "cap-add", nil, "add a `capability` over the sandbox's own namespaces, such as NET_ADMIN")
	f.StringArrayVarP(&o.env, "env", "e", nil, "set a variable as `NAME=VALUE`, or pass on your own as NAME")
	f.BoolVar(&o.spec.Rootless, "rootless", false, "use no privileges, even as root (the default for other users)")
	f.BoolVarP(&o.detach, "detach", "d", false, "leave the sandbox running for exec, and print its name")
	f.BoolVarP(&o.quiet, "quiet", "q", false, "print neither the mode nor the closing summary")
	o.container.register(cmd)
	return cmd
}

func (o *runOptions) inContainer() bool { return o.container.image != "" }

// check refuses bad flags, and completes the rest.
func (o *runOptions) check() (err error) {
	if len(o.args) == 0 && !o.detach && !o.inContainer() {
		return errors.New("no command was given; put it after the flags, as in: outlatch run --allow example.com -- curl https://example.com")
	}
	if o.spec.Name != "" {
		if err := running.CheckName(o.spec.Name); err != nil {
			return err
		}
	}
	if o.env, err = resolveEnv(o.env); err != nil {
		return err
	}
	if o.hasWorkspace = o.spec.Workspace != ""; o.hasWorkspace && !isDir(o.spec.Workspace) {
		return errors.New("--workspace: " + o.spec.Workspace + " is not a folder that you can open")
	}
	o.spec.Workspace = realDir(o.spec.Workspace)
	switch {
	case o.spec.Rootless && o.inContainer():
		return errors.New("--rootless is for a sandbox on your own files; --image needs no root either, only access to the engine")
	case o.spec.Rootless && os.Geteuid() == 0 && os.Getenv("SUDO_UID") != "":
		return errors.New("with --rootless the command cannot become the user who called sudo; leave out one of the two")
	}
	o.spec.Rootless = !o.inContainer() && (o.spec.Rootless || os.Geteuid() != 0)
	return nil
}

func (a *app) run(ctx context.Context, o *runOptions) (err error) {
	background := os.Getenv(detachedVariable)
	launching := o.detach && background == ""
	if o.spec.Rootless && !launching && !sandbox.Reexecuted() {
		return passStatus(sandbox.Reexec(sandbox.HostNetwork))
	}
	if o.terminal = !o.detach && a.interactive(); o.terminal {
		a.logForRawTerminal()
	}
	if o.gateway, err = a.options(ctx, &o.flags); err != nil {
		return passInterrupt(ctx, err)
	}
	if o.detach && !launching {
		o.gateway.DataDir = background
	} else if o.gateway.DataDir, err = a.newRunDir(); err != nil {
		return err
	}
	if launching {
		return a.launch(ctx, o)
	}
	return a.supervise(context.WithoutCancel(ctx), o)
}

// passInterrupt makes Ctrl-C at a prompt end outlatch as it would a command.
func passInterrupt(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return &exitError{status: 130}
	}
	return err
}
