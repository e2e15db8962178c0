package cli

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/outlatch/outlatch/sandbox"
)

// containerFlags are the flags of `run` that go with --image.
type containerFlags struct {
	image, gatewayImage string
	pull                sandbox.PullPolicy
	// entrypoint is nil unless given.
	entrypoint    []string
	published     []publishedPort
	bind, tracked bool
}

type publishedPort struct {
	host netip.AddrPort
	port uint16
}

func (f *containerFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.image, "image", "", "run in a container of this Docker `image`")
	flags.Func("entrypoint", "`program` to run in place of the image's entrypoint", func(program string) error {
		f.entrypoint = []string{}
		if program != "" {
			f.entrypoint = []string{program}
		}
		return nil
	})
	flags.FuncP("publish", "p", "reach a TCP port of the container as `[[ADDRESS:]HOST_PORT:]PORT`, by default on 127.0.0.1", func(text string) error {
		p, err := parsePublished(text)
		f.published = append(f.published, p)
		return err
	})
	flags.Func("pull", "`when` to pull the image: missing (the default), always or never", func(when string) error {
		var ok bool
		if f.pull, ok = map[string]sandbox.PullPolicy{"missing": sandbox.PullMissing, "always": sandbox.PullAlways, "never": sandbox.PullNever}[when]; !ok {
			return errors.New("write missing, always or never")
		}
		return nil
	})
	flags.BoolVar(&f.bind, "bind", false, "mount the workspace in the container instead of copying it")
	flags.BoolVar(&f.tracked, "tracked", false, "copy only the workspace's files that git tracks")
	flags.StringVar(&f.gatewayImage, "gateway-image", "", "`image` of the container's gateway (default: made from this program, on Linux)")
	cmd.MarkFlagsMutuallyExclusive("bind", "tracked")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for _, name := range []string{"entrypoint", "publish", "pull", "bind", "tracked", "gateway-image"} {
			if flags.Changed(name) && f.image == "" {
				return fmt.Errorf("--%s is for a container; add --image", name)
			}
		}
		return nil
	}
}

func parsePublished(text string) (publishedPort, error) {
	text, protocol, _ := strings.Cut(strings.TrimSpace(text), "/")
	if protocol != "" && protocol != "tcp" {
		return publishedPort{}, errors.New("only TCP ports can be published")
	}
	i := strings.LastIndexByte(text, ':')
	host := text[:max(i, 0)]
	if !strings.Contains(host, ":") {
		host = "127.0.0.1:" + host
	}
	if strings.HasSuffix(host, ":") {
		host += "0"
	}
	address, hostErr := netip.ParseAddrPort(strings.Replace(host, "localhost", "127.0.0.1", 1))
	port, err := strconv.ParseUint(text[i+1:], 10, 16)
	if hostErr != nil || err != nil || port == 0 {
		return publishedPort{}, errors.New("write 8080:80, 0.0.0.0:8080:80, or 80 for any free port")
	}
	return publishedPort{address, uint16(port)}, nil
}

// listen returns a listener for each published port.
func (f *containerFlags) listen() (map[net.Listener]uint16, error) {
	listeners := map[net.Listener]uint16{}
	for _, p := range f.published {
		ln, err := net.Listen("tcp", p.host.String())
		if err != nil {
			for ln := range listeners {
				ln.Close()
			}
			return nil, fmt.Errorf("--publish: %w", err)
		}
		listeners[ln] = p.port
	}
	return listeners, nil
}

func (f *containerFlags) spec(o *runOptions) sandbox.ContainerSpec {
	spec := sandbox.ContainerSpec{
		Spec: o.spec, Image: f.image, Pull: f.pull, Entrypoint: f.entrypoint, Args: o.args,
		Terminal: o.terminal, Idle: o.detach && len(o.args) == 0, Bind: f.bind, Tracked: f.tracked,
	}
	if !o.hasWorkspace && !f.bind && !f.tracked {
		spec.Workspace = ""
	}
	return spec
}
