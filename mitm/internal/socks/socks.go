// Package socks is both ends of the SOCKS5 handshake (RFC 1928 and RFC 1929).
// The server's end stops before the reply, so that the policy can have its say.
package socks

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
)

// Version is the first byte that a client sends.
const Version = 5

const (
	methodNone     = 0
	methodPassword = 2
	noMethod       = 0xff
	authVersion    = 1
	commandConnect = 1
	addressIPv4    = 1
	addressName    = 3
	addressIPv6    = 4
)

// A Reply is the server's answer to a request. All but Succeeded are errors.
type Reply byte

// The replies.
const (
	Succeeded          Reply = 0
	Failure            Reply = 1
	NotAllowed         Reply = 2
	NetworkUnreachable Reply = 3
	HostUnreachable    Reply = 4
	Refused            Reply = 5
	Expired            Reply = 6
	BadCommand         Reply = 7
	BadAddress         Reply = 8
)

func (r Reply) Error() string {
	texts := []string{"succeeded", "general failure", "not allowed", "network unreachable", "host unreachable",
		"connection refused", "timed out", "only CONNECT is supported", "unknown address type"}
	if int(r) < len(texts) {
		return "SOCKS5: " + texts[r]
	}
	return fmt.Sprintf("SOCKS5: reply %d", byte(r))
}

// Send writes the reply.
func (r Reply) Send(w io.Writer) error {
	_, err := w.Write([]byte{Version, byte(r), 0, addressIPv4, 0, 0, 0, 0, 0, 0})
	return err
}

// ErrUnknownClient means that the server did not accept the credentials, or the lack of them.
var ErrUnknownClient = errors.New("SOCKS5: the user and password are missing or wrong")

var errVersion = errors.New("SOCKS5: the peer speaks another protocol")

// A Request is a client's wish for a connection.
type Request struct {
	User, Password string
	Host           string
	Port           uint16
}

// Accept reads a client's handshake, up to a request that the caller must
// answer with a [Reply]. It answers those that it returns an error for.
func Accept(rw io.ReadWriter, known func(user, password string) bool) (Request, error) {
	var req Request
	c := &codec{rw: rw}
	c.expect(Version)
	switch methods := c.counted(); {
	case c.err != nil:
		return req, c.err
	case bytes.IndexByte(methods, methodPassword) >= 0:
		c.write(Version, methodPassword)
		c.expect(authVersion)
		req.User, req.Password = string(c.counted()), string(c.counted())
		if c.err == nil && !known(req.User, req.Password) {
			c.write(authVersion, 1)
			return req, ErrUnknownClient
		}
		c.write(authVersion, 0)
	case bytes.IndexByte(methods, methodNone) >= 0 && known("", ""):
		c.write(Version, methodNone)
	default:
		c.write(Version, noMethod)
		return req, ErrUnknownClient
	}
	c.expect(Version)
	command := c.read(2)[0]
	req.Host, req.Port = c.address()
	if c.err == nil && command != commandConnect {
		c.err = BadCommand
	}
	if reply, ok := errors.AsType[Reply](c.err); ok {
		_ = reply.Send(rw)
	}
	return req, c.err
}

// Connect asks the server on rw for a connection. A refusal is a [Reply].
func Connect(rw io.ReadWriter, req Request) error {
	if max(len(req.User), len(req.Password), len(req.Host)) > 255 {
		return errors.New("SOCKS5: a user, password or host has at most 255 bytes")
	}
	c := &codec{rw: rw}
	if req.User == "" {
		c.write(Version, 1, methodNone)
	} else {
		c.write(Version, 2, methodNone, methodPassword)
	}
	c.expect(Version)
	switch c.read(1)[0] {
	case methodNone:
	case methodPassword:
		c.write(appendCounted(appendCounted([]byte{authVersion}, req.User), req.Password)...)
		if c.read(2)[1] != 0 {
			return ErrUnknownClient
		}
	default:
		return ErrUnknownClient
	}
	out := []byte{Version, commandConnect, 0}
	switch addr, err := netip.ParseAddr(req.Host); {
	case err != nil:
		out = appendCounted(append(out, addressName), req.Host)
	case addr.Is4():
		out = append(append(out, addressIPv4), addr.AsSlice()...)
	default:
		out = append(append(out, addressIPv6), addr.AsSlice()...)
	}
	c.write(binary.BigEndian.AppendUint16(out, req.Port)...)
	c.expect(Version)
	if reply := Reply(c.read(2)[0]); reply != Succeeded {
		return reply
	}
	c.address()
	return c.err
}

func appendCounted(p []byte, s string) []byte { return append(append(p, byte(len(s))), s...) }

// A codec keeps its first error, after which it reads zeros and writes nothing.
type codec struct {
	rw  io.ReadWriter
	err error
}

func (c *codec) read(n int) []byte {
	p := make([]byte, n)
	if c.err == nil {
		_, c.err = io.ReadFull(c.rw, p)
	}
	return p
}

func (c *codec) write(p ...byte) {
	if c.err == nil {
		_, c.err = c.rw.Write(p)
	}
}

func (c *codec) counted() []byte { return c.read(int(c.read(1)[0])) }

func (c *codec) expect(version byte) {
	if got := c.read(1)[0]; c.err == nil && got != version {
		c.err = errVersion
	}
}

func (c *codec) address() (host string, port uint16) {
	switch kind := c.read(1)[0]; {
	case kind == addressName:
		host = string(c.counted())
	case kind == addressIPv4:
		host = netip.AddrFrom4([4]byte(c.read(4))).String()
	case kind == addressIPv6:
		host = netip.AddrFrom16([16]byte(c.read(16))).String()
	case c.err == nil:
		c.err = BadAddress
	}
	return host, binary.BigEndian.Uint16(c.read(2))
}
