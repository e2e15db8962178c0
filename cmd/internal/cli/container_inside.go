package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/outlatch/outlatch/gateway"
	"github.com/outlatch/outlatch/sandbox"
)

// containerCommand holds what images and Compose files run.
func (a *app) containerCommand() *cobra.Command {
	return group("container", "Be a part of a Compose file or an image",
		a.containerGatewayCommand(), a.containerLinkCommand(), a.containerRelayCommand(), a.containerAttachedCommand())
}

func (a *app) containerGatewayCommand() *cobra.Command {
	flags := gatewayFlags{Options: gateway.Options{Standalone: true}}
	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Run the gateway of the container that runs `container link`",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := a.options(cmd.Context(), &flags)
			if err != nil {
				return err
			}
			if options.DataDir, err = a.serveDir(); err != nil {
				return err
			}
			return sandbox.ServeContainer(cmd.Context(), options.DataDir, func(ctx context.Context, at sandbox.Attachment) error {
				return a.serve(ctx, attachTo(at, options), gateway.Link{Interface: at.Link.Interface})
			})
		},
	}
	flags.add(cmd.Flags())
	cmd.Flags().StringVar(&flags.Name, "name", "", "`name` on the records")
	cmd.Flags().BoolVar(&flags.WatchConfig, "watch", false, "reload the config file when it changes")
	return cmd
}

// caidoPort is where Strix's scripts look for Caido, on their own loopback.
const caidoPort = 48080

// attachTo completes the options of a gateway whose sandbox is in another container.
func attachTo(at sandbox.Attachment, o gateway.Options) gateway.Options {
	var ports []uint16
	if o.Caido.API && o.Listen == "" {
		ports = []uint16{caidoPort}
		o.Listen, o.AllowFrom = netip.AddrPortFrom(at.Address, caidoPort).String(), append(o.AllowFrom, at.Peer.String())
	}
	o.BeforeReady = func(info gateway.Info) error {
		at.Ready([]byte(info.CA), info.Environment[""], ports)
		return nil
	}
	return o
}

func (a *app) containerLinkCommand() *cobra.Command {
	var dir string
	var check bool
	cmd := &cobra.Command{
		Use:   "link",
		Short: "Hold a network namespace whose only link leads to `container gateway`",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case !check:
				return sandbox.HoldLink(cmd.Context(), dir)
			case !sandbox.Linked():
				return errors.New("there is no link to a gateway")
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&dir, "trust-dir", "", "`folder` for the CA certificate, bundles of it and env.sh")
	cmd.Flags().BoolVar(&check, "check", false, "only report, by the exit status, whether the link is up")
	cmd.MarkFlagsOneRequired("trust-dir", "check")
	return cmd
}

func (a *app) containerRelayCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "relay LISTEN GATEWAY",
		Short: "Make a gateway's port appear in this container, for tools that expect it there",
		Args:  cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, dialer := cmd.Context(), net.Dialer{Timeout: 10 * time.Second}
			probe, err := dialer.DialContext(ctx, "tcp", args[1])
			if err != nil {
				return fmt.Errorf("no gateway answers at %s: %w; start it first", args[1], err)
			}
			probe.Close()
			ln, err := net.Listen("tcp", args[0])
			if err != nil {
				return err
			}
			sandbox.Relay(ctx, ln, args[1])
			return nil
		},
	}
}

// attachedSettings go from `run --image` to its gateway. They travel over the
// container's stdin, so no secret shows in `docker inspect`.
type attachedSettings struct {
	Options   gateway.Options
	Variables map[string]string
	Level     slog.Level
}

func (a *app) containerAttachedCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "attached",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return sandbox.ServeAttached(cmd.Context(), a.data, a.runAttached)
		},
	}
}

func (a *app) runAttached(ctx context.Context, at sandbox.Attachment) error {
	var settings attachedSettings
	decoder := json.NewDecoder(bytes.NewReader(at.Settings))
	// A setting that this version does not know might be one that forbids something.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&settings); err != nil {
		return fmt.Errorf("the gateway's image holds another version of outlatch, %s (%w); rebuild it", version(), err)
	}
	for name, value := range settings.Variables {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	a.level.Set(settings.Level)
	options := attachTo(at, settings.Options)
	options.Logger = a.log
	// The engine has put the name in /etc/hosts.
	if addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", sandbox.HostName); err == nil {
		options.Hosts = map[string][]netip.Addr{sandbox.HostName: addrs}
		// As one of our own, the bridge's address could not be opened by that name. As a private one it is still guarded.
		options.Own = slices.DeleteFunc(options.Own, func(own netip.Addr) bool {
			return own.IsPrivate() && slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return addr.Unmap() == own })
		})
	}
	g, err := gateway.New(options)
	if err != nil {
		return err
	}
	running, err := startGateway(ctx, g, gateway.Link{Interface: at.Link.Interface})
	if err != nil {
		return ignoreCancel(ctx, err)
	}
	select {
	case <-ctx.Done():
	case <-running.done:
	}
	return running.stop()
}
