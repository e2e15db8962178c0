package sandbox

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/outlatch/outlatch/sandbox/internal/netns"
)

// A labeller finds the program behind a packet, from a snapshot of the
// sandbox's sockets and their holders.
type labeller struct {
	sockets func(table string) []netns.Socket
	proc    string

	mu      sync.Mutex
	enabled bool // until the sandbox is prepared, proc is the host's
	rested  time.Time
	tables  map[string][]netns.Socket
	holders map[uint64]string
}

func (l *labeller) enable() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enabled = true
}

func (l *labeller) process(protocol string, src netip.AddrPort) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.enabled {
		return ""
	}
	// Each snapshot is paid for with ten times as much rest, and a second of
	// that may be owed. A scan thus spends little of our time here.
	if start := time.Now(); l.rested.Sub(start) < time.Second {
		l.holders, l.tables = socketHolders(l.proc), map[string][]netns.Socket{}
		for _, table := range []string{protocol, "raw"} {
			l.table(table)
		}
		if l.rested.Before(start) {
			l.rested = start
		}
		l.rested = l.rested.Add(10 * time.Since(start))
	}
	if len(l.holders) == 0 {
		return ""
	}
	if protocol != "icmp" {
		for _, socket := range l.table(protocol) {
			addr := socket.Local.Addr()
			if socket.Local.Port() == src.Port() && (addr.IsUnspecified() || addr == src.Addr().Unmap()) {
				return l.holders[socket.Inode]
			}
		}
	}
	// A crafted packet has no socket of its own. Name a program that can craft
	// them, if there is only one.
	crafting := l.table("raw")
	if protocol == "icmp" {
		crafting = slices.Concat(crafting, l.table("icmp"))
	}
	var sole string
	for _, socket := range crafting {
		if name := l.holders[socket.Inode]; sole == "" {
			sole = name
		} else if name != "" && name != sole {
			return ""
		}
	}
	return sole
}

func (l *labeller) table(name string) []netns.Socket {
	if _, ok := l.tables[name]; !ok {
		l.tables[name] = l.sockets(name)
	}
	return l.tables[name]
}

// socketHolders maps the inodes of sockets to the names of programs. It looks
// at a bounded number of descriptors.
func socketHolders(proc string) map[uint64]string {
	holders := map[uint64]string{}
	budget := 4096
	processes, _ := os.ReadDir(proc)
	for _, process := range processes {
		if name := process.Name(); name == "1" || name[0] < '0' || name[0] > '9' {
			continue
		}
		dir := filepath.Join(proc, process.Name())
		comm, _ := os.ReadFile(dir + "/comm")
		fds, _ := os.ReadDir(dir + "/fd")
		for _, fd := range fds {
			if budget--; budget < 0 {
				return holders
			}
			target, _ := os.Readlink(dir + "/fd/" + fd.Name())
			var inode uint64
			if _, err := fmt.Sscanf(target, "socket:[%d]", &inode); err == nil {
				holders[inode] = strings.TrimSpace(string(comm))
			}
		}
	}
	return holders
}
