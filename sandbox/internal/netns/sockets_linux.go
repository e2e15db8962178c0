package netns

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// A Socket is one row of the kernel's socket tables.
type Socket struct {
	Local netip.AddrPort
	// Inode is zero once no process holds the socket.
	Inode uint64
	// Unsent counts the bytes that the peer has yet to acknowledge.
	Unsent uint64
}

// Sockets lists the namespace's sockets of both families in one of the tables
// "tcp", "udp", "icmp" and "raw".
func (n *Namespace) Sockets(table string) (sockets []Socket) {
	_ = n.Enter(func() error {
		for _, name := range []string{table, table + "6"} {
			// A table is absent if the kernel lacks its family.
			if text, err := os.ReadFile("/proc/thread-self/net/" + name); err == nil {
				sockets = append(sockets, parseSockets(string(text))...)
			}
		}
		return nil
	})
	return sockets
}

func parseSockets(table string) (sockets []Socket) {
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 10 {
			continue
		}
		local, ok := parseEndpoint(fields[1])
		if !ok {
			continue
		}
		queued, _, _ := strings.Cut(fields[4], ":")
		unsent, _ := strconv.ParseUint(queued, 16, 64)
		inode, _ := strconv.ParseUint(fields[9], 10, 64)
		sockets = append(sockets, Socket{Local: local, Inode: inode, Unsent: unsent})
	}
	return sockets
}

// parseEndpoint reads "0100007F:0050", whose address is in 32-bit words of the
// machine's byte order.
func parseEndpoint(text string) (netip.AddrPort, bool) {
	words, digits, _ := strings.Cut(text, ":")
	raw, err := hex.DecodeString(words)
	if err != nil || len(raw) != 4 && len(raw) != 16 {
		return netip.AddrPort{}, false
	}
	for i := 0; i < len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	addr, _ := netip.AddrFromSlice(raw)
	port, err := strconv.ParseUint(digits, 16, 16)
	return netip.AddrPortFrom(addr.Unmap(), uint16(port)), err == nil
}
