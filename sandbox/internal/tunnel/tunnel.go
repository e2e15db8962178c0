// Package tunnel carries many connections over one container's stdio.
//
// That needs nothing but access to the engine: no published port, which the
// engine's other containers could reach too, and no socket in a shared folder,
// which does not work where the engine runs in a virtual machine. And it ends
// when the process that attached dies, however that happens.
package tunnel

import (
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// A Tunnel is one end. Either end can open connections, by a name that the other interprets.
type Tunnel struct{ session *yamux.Session }

// Stdio joins the two directions of a stream.
type Stdio struct {
	io.ReadCloser
	io.Writer
}

// Open starts a tunnel on s. Exactly one end must be outer.
func Open(s Stdio, outer bool) (*Tunnel, error) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	// The outer process may be stopped, or its machine asleep, for any length of time.
	config.EnableKeepAlive, config.StreamOpenTimeout, config.ConnectionWriteTimeout = false, 0, 365*24*time.Hour
	open := yamux.Server
	if outer {
		open = yamux.Client
	}
	session, err := open(s, config)
	return &Tunnel{session}, err
}

// Close ends the tunnel and all of its connections.
func (t *Tunnel) Close() { t.session.Close() }

// Dial opens a connection to what the other end knows by name.
func (t *Tunnel) Dial(name string) (net.Conn, error) {
	if len(name) > 255 {
		return nil, errors.New("the name is too long for the tunnel")
	}
	conn, err := t.session.Open()
	if err != nil {
		return nil, err
	}
	_, err = conn.Write(append([]byte{byte(len(name))}, name...))
	return conn, err
}

// Accept returns the next connection and the name that it asks for.
func (t *Tunnel) Accept() (net.Conn, string, error) {
	conn, err := t.session.Accept()
	if err != nil {
		return nil, "", err
	}
	var size [1]byte
	if _, err := io.ReadFull(conn, size[:]); err != nil {
		return nil, "", err
	}
	name := make([]byte, size[0])
	_, err = io.ReadFull(conn, name)
	return conn, string(name), err
}

// Serve joins each connection to the one that dial makes for its name, until the tunnel ends.
func (t *Tunnel) Serve(dial func(name string) (net.Conn, error)) {
	var group sync.WaitGroup
	defer group.Wait()
	for {
		conn, name, err := t.Accept()
		if err != nil {
			return
		}
		group.Go(func() {
			local, err := dial(name)
			if err != nil {
				conn.Close()
				return
			}
			t.join(local, conn)
		})
	}
}

// Forward sends the connections of ln to name, until the tunnel ends. Then it closes ln.
func (t *Tunnel) Forward(ln net.Listener, name string) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() {
		<-t.session.CloseChan()
		ln.Close()
	})
	AcceptEach(ln, func(local net.Conn) {
		if conn, err := t.Dial(name); err == nil {
			t.join(local, conn)
		}
	})
}

// AcceptEach handles and then closes the connections of ln, concurrently. It
// returns when ln has been closed and the last of them has ended.
func AcceptEach(ln net.Listener, handle func(net.Conn)) {
	var group sync.WaitGroup
	defer group.Wait()
	for {
		conn, err := ln.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Out of descriptors, most likely.
			time.Sleep(100 * time.Millisecond)
			continue
		}
		group.Go(func() {
			defer conn.Close()
			handle(conn)
		})
	}
}

// join copies both ways and passes on half-closes, which is all that closing a stream does.
func (t *Tunnel) join(local, stream net.Conn) {
	defer local.Close()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(stream, local)
		stream.Close()
	}()
	_, err := io.Copy(local, stream)
	if half, ok := local.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
		local.Close()
	}
	select {
	case <-sent:
	case <-t.session.CloseChan():
		local.Close()
		<-sent
	}
}
