//go:build !unix

package wire

import "net"

func poller(net.Conn) func([]byte) (int, error) { return nil }
