package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/outlatch/outlatch/sandbox/internal/pid1"
	"github.com/outlatch/outlatch/sandbox/internal/thread"
)

// An account is the user that commands run as.
type account struct {
	uid, gid int
	// other is set if that is not the caller. Only then do the rest matter.
	other      bool
	groups     []int
	name, home string
}

// findAccount resolves "user[:group]", each a name or a number.
func findAccount(text string, getenv func(string) string) (*account, error) {
	self := &account{uid: os.Geteuid(), gid: os.Getegid()}
	privileged := self.uid == 0 && !Reexecuted()
	bySudo := text == "" && privileged && getenv("SUDO_UID") != ""
	if bySudo {
		text = strings.TrimSuffix(getenv("SUDO_UID")+":"+getenv("SUDO_GID"), ":")
	}
	if text == "" {
		return self, nil
	}
	a, err := lookupAccount(text)
	if err != nil {
		return nil, err
	}
	if a.uid == self.uid && (a.gid == self.gid || !strings.Contains(text, ":")) {
		return self, nil
	}
	if !privileged {
		return nil, fmt.Errorf("only root can run a command as %s; use sudo, or leave out --user", text)
	}
	if bySudo && a.name == "" {
		// A directory service knows this user, and a static binary cannot ask it.
		a.name, a.home = getenv("SUDO_USER"), getenv("SUDO_HOME")
	}
	return a, nil
}

func lookupAccount(text string) (*account, error) {
	name, group, hasGroup := strings.Cut(strings.TrimSpace(text), ":")
	a := &account{other: true}
	var entry *user.User
	if id, ok := parseID(name); ok {
		a.uid, a.gid = id, id
		entry, _ = user.LookupId(name)
	} else if entry, _ = user.Lookup(name); entry == nil {
		return nil, fmt.Errorf("there is no user %q in /etc/passwd; give a number, as in --user 1000:1000", name)
	}
	if entry != nil {
		a.name, a.home = entry.Username, entry.HomeDir
		a.uid, _ = parseID(entry.Uid)
		a.gid, _ = parseID(entry.Gid)
		ids, _ := entry.GroupIds()
		for _, text := range ids {
			if id, ok := parseID(text); ok {
				a.groups = append(a.groups, id)
			}
		}
	}
	if id, ok := parseID(group); ok {
		a.gid = id
	} else if hasGroup {
		entry, err := user.LookupGroup(group)
		if err != nil {
			return nil, fmt.Errorf("there is no group %q in /etc/group; give a number, as in --user 1000:1000", group)
		}
		a.gid, _ = parseID(entry.Gid)
	}
	return a, nil
}

func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return int(id), err == nil && id != 1<<32-1
}

func (a *account) credential() *syscall.Credential {
	if !a.other {
		return nil
	}
	c := &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.gid), NoSetGroups: !pid1.CanSetGroups()}
	for _, id := range a.groups {
		c.Groups = append(c.Groups, uint32(id))
	}
	return c
}

// do runs f with the account's access to files.
func (a *account) do(f func() error) error {
	if !a.other {
		return f()
	}
	return thread.Once(func() error {
		if pid1.CanSetGroups() {
			if err := unix.Setgroups(a.groups); err != nil {
				return err
			}
		}
		if err := errors.Join(unix.Setfsgid(a.gid), unix.Setfsuid(a.uid)); err != nil {
			return err
		}
		return f()
	})
}

// canEnter reports whether dir is a folder that the account can use.
func (a *account) canEnter(dir string) bool {
	return filepath.IsAbs(dir) && a.do(func() error { _, err := os.Stat(dir + "/."); return err }) == nil
}

// canWrite reports whether the account can write in dir, or make it.
func (a *account) canWrite(dir string) bool {
	return a.do(func() error {
		for {
			err := unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
			if !errors.Is(err, unix.ENOENT) || dir == filepath.Dir(dir) {
				return err
			}
			dir = filepath.Dir(dir)
		}
	}) == nil
}
