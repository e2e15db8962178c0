package demo

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// The console's port is in the demo's own network namespace. The door is a
// listener at the same address outside it, made first and inherited.
const doorVariable = "OUTLATCH_DOOR_FD"

// OpenDoor listens on a loopback address on behalf of the next child process.
// With anyPort it takes another port if that one is in use.
func OpenDoor(address string, anyPort bool) error {
	addr, err := net.ResolveTCPAddr("tcp", address)
	if err != nil || !addr.IP.IsLoopback() {
		return fmt.Errorf("--admin: the demo serves only on loopback, as in 127.0.0.1:9480, not on %q", address)
	}
	listener, err := net.ListenTCP("tcp", addr)
	if addr.Port = 0; errors.Is(err, unix.EADDRINUSE) && anyPort {
		listener, err = net.ListenTCP("tcp", addr)
	}
	if err != nil {
		return fmt.Errorf("cannot serve the console: %w; choose another address with --admin", err)
	}
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return err
	}
	defer file.Close()
	inherited, err := unix.Dup(int(file.Fd()))
	if err != nil {
		return os.NewSyscallError("dup", err)
	}
	return os.Setenv(doorVariable, strconv.Itoa(inherited))
}

// Door returns the listener that the parent opened, or nil if it opened none.
func Door() (net.Listener, error) {
	number, opened := os.LookupEnv(doorVariable)
	if !opened {
		return nil, nil
	}
	fd, err := strconv.Atoi(number)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", doorVariable, err)
	}
	file := os.NewFile(uintptr(fd), "door")
	defer file.Close()
	return net.FileListener(file)
}

// Usher joins each connection at the door to the same address inside, until
// the door is closed.
func Usher(door net.Listener) {
	for {
		outside, err := door.Accept()
		if err != nil {
			return
		}
		go func() {
			defer outside.Close()
			inside, err := net.Dial("tcp", door.Addr().String())
			if err != nil {
				return
			}
			go func() {
				defer inside.Close()
				_, _ = io.Copy(inside, outside)
			}()
			_, _ = io.Copy(outside, inside)
		}()
	}
}
