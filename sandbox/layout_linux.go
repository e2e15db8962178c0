package sandbox

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/outlatch/outlatch/sandbox/internal/pid1"
	"github.com/outlatch/outlatch/sandbox/internal/trust"
)

// withheldFromRun names the services in /run that would act for a command
// outside its namespaces: engines, init systems, buses and resolvers.
var withheldFromRun = []string{
	"docker*", "containerd", "podman", "crio", "buildkit", "k3s", "libvirt", "lxd", "incus", "netns", "snapd*",
	"systemd", "dbus", "udev", "polkit*", "screen", "cups",
	"nscd", "avahi-daemon", "resolvconf", "NetworkManager", "connman", "tailscale", "tor",
	"outlatch*", "WSL",
}

// exits returns the like of withheldFromRun in other places, terminal
// multiplexers and displays included: those can type into the user's shell.
func (s *Sandbox) exits(env []string) []string {
	paths := []string{
		"/var/snap/lxd/common/lxd/unix.socket", "/var/lib/lxd/unix.socket", "/var/lib/incus/unix.socket",
		"/nix/var/nix/daemon-socket", "/tmp/.X11-unix", fmt.Sprint("/tmp/tmux-", s.user.uid), "/tmp/tmux-0",
	}
	if realPath("/var/run") != "/run" {
		paths = append(paths, "/var/run")
	}
	for _, dir := range []string{fmt.Sprint("/run/user/", s.user.uid), getenv(env, "XDG_RUNTIME_DIR")} {
		for _, name := range []string{"bus", "systemd", "docker.sock", "docker", "podman", "containerd-rootless", "buildkit", "libvirt", "wayland-0", "wayland-1"} {
			paths = append(paths, dir+"/"+name)
		}
	}
	for _, name := range []string{".docker/run", ".docker/desktop", ".colima", ".rd/docker.sock", ".screen"} {
		paths = append(paths, getenv(env, "HOME")+"/"+name)
	}
	for _, name := range []string{"DOCKER_HOST", "CONTAINER_HOST"} {
		if path, ok := strings.CutPrefix(getenv(env, name), "unix://"); ok {
			paths = append(paths, path)
		}
	}
	tmux, _, _ := strings.Cut(os.Getenv("TMUX"), ",")
	return slices.DeleteFunc(append(paths, tmux), func(path string) bool { return !filepath.IsAbs(path) })
}

func (s *Sandbox) layout(g Gateway, env []string) (pid1.Layout, error) {
	l := pid1.Layout{Workspace: s.workspace, Withheld: withheldFromRun}
	guard := func(guard pid1.Guard) {
		guard.Path = realPath(guard.Path)
		if !slices.ContainsFunc(l.Guards, func(g pid1.Guard) bool { return g.Path == guard.Path }) {
			l.Guards = append(l.Guards, guard)
		}
	}
	protect := func(path string, action pid1.Action) {
		_, passed := follow(path)
		l.Pinned = append(l.Pinned, passed...)
		guard(pid1.Guard{Path: path, Action: action})
	}
	add := func(name string, mode fs.FileMode, data []byte) {
		l.Files = append(l.Files, pid1.File{Name: name, Mode: mode, Data: data, UID: s.user.uid, GID: s.user.gid})
	}

	for _, path := range g.Hidden {
		if within(s.workspace, realPath(path)) {
			return l, fmt.Errorf("the command would start inside %s, which is hidden from it; start elsewhere, or move that folder", path)
		}
		protect(path, pid1.Hide)
	}
	for _, path := range g.ReadOnly {
		protect(path, pid1.ReadOnly)
	}
	for _, path := range s.exits(env) {
		// One that does not exist yet could be the command's own to make.
		if _, err := os.Stat(path); err == nil && !within(s.workspace, realPath(path)) {
			guard(pid1.Guard{Path: path, Action: pid1.Private})
		}
	}

	add(homeFolder, fs.ModeDir|0o700, nil)
	add(cacheFolder, fs.ModeDir|0o700, nil)

	hostResolver, _ := os.ReadFile("/etc/resolv.conf")
	add("resolv.conf", 0o444, resolvConf(string(hostResolver), s.nameserver))
	guard(pid1.Guard{Path: "/etc/resolv.conf", Action: pid1.Replace, With: "resolv.conf"})

	if g.CA == nil {
		return l, nil
	}
	files, err := trust.Files(g.CA, trust.Roots(g.Environ))
	if err != nil {
		return l, err
	}
	for name, data := range files {
		add(name, 0o444, data)
	}
	// For programs that clear their environment, or never read it.
	for _, path := range trust.SystemBundles {
		guard(pid1.Guard{Path: path, Action: pid1.Replace, With: trust.Bundle})
	}

	database, err := trust.NSSFiles(g.CA)
	if err != nil {
		return l, err
	}
	folder := "nssdb"
	if home := getenv(env, "HOME"); home == pid1.Dir+"/"+homeFolder {
		folder = homeFolder + "/" + trust.NSSFolders[0]
		add(filepath.Dir(folder), fs.ModeDir|0o700, nil)
	} else {
		guard(pid1.Guard{Path: s.nssFolder(home), Action: pid1.Replace, With: folder})
	}
	add(folder, fs.ModeDir|0o700, nil)
	for name, data := range database {
		add(folder+"/"+name, 0o600, data)
	}
	return l, nil
}

// nssFolder returns the folder in which Chromium will look for roots. If there
// is none yet it makes one, empty, to mount over.
func (s *Sandbox) nssFolder(home string) string {
	for _, name := range trust.NSSFolders {
		if path := filepath.Join(home, name); s.user.canEnter(path) {
			return path
		}
	}
	path := filepath.Join(home, trust.NSSFolders[0])
	_ = s.user.do(func() error { return os.MkdirAll(path, 0o700) }) // Chromium could not either
	return path
}

// resolvConf keeps the host's search list and options.
func resolvConf(host string, nameserver netip.Addr) []byte {
	conf := fmt.Appendln(nil, "nameserver", nameserver)
	for line := range strings.Lines(host) {
		if fields := strings.Fields(line); len(fields) > 1 && slices.Contains([]string{"search", "domain", "options"}, fields[0]) {
			conf = fmt.Appendln(conf, strings.Join(fields, " "))
		}
	}
	return conf
}
