package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// grants are a command's capabilities. They count in the sandbox's namespaces
// only, where none of them can undo a mount or trace the first process.
type grants struct {
	held, bounding []uintptr
}

// rootCapabilities let a root command manage files and users, as in a container.
var rootCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL,
	unix.CAP_SETGID, unix.CAP_SETUID, unix.CAP_SETPCAP, unix.CAP_SETFCAP, unix.CAP_SYS_CHROOT,
	unix.CAP_NET_BIND_SERVICE, unix.CAP_AUDIT_WRITE,
}

var addableCapabilities = map[string]uintptr{
	"NET_ADMIN":        unix.CAP_NET_ADMIN,
	"NET_BIND_SERVICE": unix.CAP_NET_BIND_SERVICE,
	"NET_RAW":          unix.CAP_NET_RAW,
}

func grant(spec Spec, user *account) (grants, error) {
	if spec.Rootless {
		if len(spec.Capabilities) > 0 {
			return grants{}, fmt.Errorf("a rootless sandbox cannot grant %s, because the gateway's rules are in the command's own network namespace; use sudo or --image", spec.Capabilities[0])
		}
		// The kernel refuses to start ping if its file capability is out of bounds.
		// It does not get that capability, unless the user is root.
		if user.uid != 0 {
			return grants{bounding: []uintptr{unix.CAP_NET_RAW}}, nil
		}
		return grants{}, nil
	}
	held := []uintptr{unix.CAP_NET_RAW}
	if user.uid == 0 {
		held = append(held, rootCapabilities...)
	}
	for _, name := range spec.Capabilities {
		c, ok := addableCapabilities[strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "CAP_")]
		if !ok {
			return grants{}, fmt.Errorf("capability %q cannot be added on the host's files; choose from %s, or use --image",
				name, strings.Join(slices.Sorted(maps.Keys(addableCapabilities)), ", "))
		}
		held = append(held, c)
	}
	return grants{held: held, bounding: held}, nil
}

// checkPrivileges names the capabilities that making a sandbox needs and this
// process lacks.
func checkPrivileges(rootless bool) error {
	if rootless && !Reexecuted() {
		return errors.New("a rootless sandbox can be made only after Reexec")
	}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	var missing []string
	for name, c := range map[string]uintptr{
		"CAP_NET_ADMIN": unix.CAP_NET_ADMIN, "CAP_SYS_ADMIN": unix.CAP_SYS_ADMIN,
		"CAP_SETUID": unix.CAP_SETUID, "CAP_SETGID": unix.CAP_SETGID, "CAP_SETFCAP": unix.CAP_SETFCAP,
	} {
		if sets[0].Effective&(1<<c) == 0 {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	return fmt.Errorf("cannot enforce without %s; grant that to this process (Docker: --privileged), or use --rootless", strings.Join(missing, " and "))
}

// explainNamespaces adds the likely fix to a failure to make namespaces.
func explainNamespaces(err error) error {
	setting := func(name string) string {
		value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
		return strings.TrimSpace(string(value))
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	fix := "in a container, allow them (Docker: --privileged)"
	switch user := os.Geteuid() != 0; {
	case errors.Is(err, unix.ENOSPC):
		err, fix = errors.New("the limit on their number is reached"), "raise the sysctl user.max_user_namespaces, or its neighbour for another kind"
	case user && setting("kernel.unprivileged_userns_clone") == "0":
		fix = "use sudo, or set the sysctl kernel.unprivileged_userns_clone=1"
	case user && setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
		fix = "AppArmor restricts them: use sudo, or give this program a profile with the rule \"userns,\""
	case user:
		fix = "use sudo; " + fix
	}
	return fmt.Errorf("cannot make the sandbox's namespaces: %w; %s", err, fix)
}
