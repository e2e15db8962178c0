package mitm

import (
	"net/http"
	"net/textproto"
	"strings"

	"github.com/outlatch/outlatch/mitm/internal/http1"
	"github.com/outlatch/outlatch/mitm/internal/http2"
	"github.com/outlatch/outlatch/mitm/internal/wire"
)

const chunkedField = "transfer-encoding: chunked\r\n"

// A body is read in pieces, each valid until the next is asked for.
type body interface {
	// Ready reports whether a piece has arrived.
	Ready() bool
	Next() (p []byte, last bool, err error)
	Trailer() string
}

// A leg is one side of an exchange, in either version of HTTP. It is the body
// that comes from that side, and takes the message that goes to it.
type leg interface {
	body
	// readResponse returns a response's head, and whether a body follows.
	readResponse() (head *http1.Head, more bool, err error)
	// writeHead and write may hold bytes back until flush.
	writeHead(head *http1.Head, more bool) error
	write(p []byte, last bool, trailer string) error
	flush() error
	// abort may be called from any goroutine.
	abort(cause error)
}

type http1Leg struct {
	http1.Body
	conn     *wire.Conn
	request  *http1.Head
	headSize int

	// translate is set when what is written did not arrive as these very bytes.
	translate bool
	sending   int64 // how the body being written is framed
}

func (l *http1Leg) readResponse() (*http1.Head, bool, error) {
	text, err := http1.ReadHead(l.conn, l.headSize)
	if err != nil {
		return nil, false, err
	}
	head, err := http1.ParseResponse(text)
	if err != nil {
		return nil, false, err
	}
	length := head.BodyLength(l.request.Method)
	l.Body = http1.NewBody(l.conn, length)
	return head, length != 0, nil
}

func (l *http1Leg) writeHead(head *http1.Head, more bool) error {
	if l.translate {
		if head = l.adapt(head, more); head == nil {
			return nil
		}
	}
	l.sending = head.BodyLength(l.request.Method)
	l.conn.Queue(head.Text)
	return nil
}

// adapt makes a translated head one that this peer can read, or returns nil if it should not get it.
func (l *http1Leg) adapt(head *http1.Head, more bool) *http1.Head {
	const empty = "Content-Length: 0\r\n"
	switch method := l.request.Method; {
	case head.Status == 0:
		add := ""
		if head.Length == http1.Undeclared && (method == http.MethodPost || method == http.MethodPut || method == http.MethodPatch) {
			add = empty
		}
		// Not every HTTP/1 origin knows that the case of a name means nothing.
		return head.Edit(func(f http1.Field) string {
			if f.Name != strings.ToLower(f.Name) || !strings.HasPrefix(f.Line, f.Name) {
				return f.Line
			}
			return textproto.CanonicalMIMEHeaderKey(f.Name) + f.Line[len(f.Name):]
		}, add)
	case head.Status < http.StatusOK && l.request.IsOld():
		return nil
	case !more && head.BodyLength(method) == http1.UntilClose:
		return head.Replace(empty)
	case head.Length == http1.Chunked && l.request.IsOld():
		return head.Replace("", "transfer-encoding", "connection")
	}
	return head
}

func (l *http1Leg) write(p []byte, last bool, trailer string) error {
	switch {
	case l.sending == 0:
		return nil
	case !l.translate || l.sending != http1.Chunked:
		if last {
			return l.conn.Send(p)
		}
		_, err := l.conn.Write(p)
		return err
	case len(p) > 0:
		l.conn.Queue(http1.ChunkHeader(len(p)))
		if err := l.conn.Send(p); err != nil {
			return err
		}
		l.conn.Queue("\r\n")
	}
	if last {
		l.conn.Queue(http1.LastChunk(trailer))
	}
	return nil
}

func (l *http1Leg) flush() error { return l.conn.Flush() }
func (l *http1Leg) abort(error)  { l.conn.Close() }

type http2Leg struct {
	*http2.Stream
	scheme string
}

func (l http2Leg) readResponse() (*http1.Head, bool, error) { return l.ReadHead() }

func (l http2Leg) writeHead(head *http1.Head, more bool) error {
	return l.WriteHead(head, l.scheme, more)
}

func (l http2Leg) write(p []byte, last bool, trailer string) error { return l.Write(p, last, trailer) }

func (l http2Leg) flush() error      { return nil }
func (l http2Leg) abort(cause error) { l.Abort(cause) }
