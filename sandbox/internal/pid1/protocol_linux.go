package pid1

import (
	"encoding/gob"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Each request has a connection of its own. The parent makes it, and sends one
// end over the control socket together with the descriptors of any command.
const controlFD = 3

// A request has one field set, and is answered by one reply; a program that
// starts is announced by an empty one before that.
type request struct {
	Arrange   *Layout
	Run       *Program
	Terminate time.Duration
}

type reply struct {
	Status int
	// Failure says why the request was not carried out.
	Failure string
}

// A delivery may follow a request to run, any number of times.
type delivery struct {
	Signal syscall.Signal
	Group  bool
}

// A Program is a command with everything about it decided.
type Program struct {
	Args, Env []string
	// Dir is relative to the workspace.
	Dir string
	// Terminal is the descriptor of the controlling terminal, or -1.
	Terminal int

	// Credential is nil to stay the user who made the sandbox.
	Credential *syscall.Credential
	// Capabilities are held from the start. Bounding are all that can ever be.
	Capabilities, Bounding []uintptr
}

// A channel is the connection of one request.
type channel struct {
	net.Conn
	*gob.Encoder
	*gob.Decoder
}

// newChannel takes over file.
func newChannel(file *os.File) (*channel, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return &channel{conn, gob.NewEncoder(conn), gob.NewDecoder(conn)}, nil
}

func socketPair(kind int) (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "sandbox"), os.NewFile(uintptr(fds[1]), "sandbox"), nil
}

// controlConn takes over file.
func controlConn(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	control, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("the control socket is not a Unix socket"), conn.Close())
	}
	return control, nil
}

func sendFiles(control *net.UnixConn, files ...*os.File) error {
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	_, _, err := control.WriteMsgUnix([]byte{0}, unix.UnixRights(fds...), nil)
	return err
}

func receiveFiles(control *net.UnixConn) ([]*os.File, error) {
	oob := make([]byte, unix.CmsgSpace(4*4))
	_, n, _, _, err := control.ReadMsgUnix(make([]byte, 1), oob)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(oob[:n])
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	files := make([]*os.File, len(fds))
	for i, fd := range fds {
		files[i] = os.NewFile(uintptr(fd), "received")
	}
	return files, err
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
