package store

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/outlatch/outlatch/mitm"
)

// Content is the part of a record that lies in a segment file.
type Content struct {
	Request, Response mitm.Message
	Timings           mitm.Timings
	WebSocket         []mitm.WebSocketMessage
}

// Side returns the request, or the response.
func (c *Content) Side(response bool) mitm.Message {
	if response {
		return c.Response
	}
	return c.Request
}

// A location is where content lies. Its length is zero if there is none.
type location struct{ segment, start, length int64 }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// appendContent encodes an exchange's content: varints and counted byte
// strings, in the order that decodeContent reads them, then a checksum.
func appendContent(b []byte, x *mitm.Exchange) []byte {
	start := len(b)
	t := &x.Timings
	for _, d := range [...]time.Duration{t.Blocked, t.Connect, t.TLS, t.Wait, t.Receive} {
		b = binary.AppendVarint(b, d.Microseconds())
	}
	for _, m := range [...]*mitm.Message{&x.Request, &x.Response} {
		b = binary.AppendVarint(b, m.Size)
		b = binary.AppendVarint(b, bit(m.Cut))
		b = appendBytes(appendBytes(b, m.Head), m.Body)
	}
	for _, m := range x.WebSocket {
		for _, n := range [...]int64{m.Time.UnixMicro(), bit(m.FromClient), int64(m.Opcode), m.Size, bit(m.Cut)} {
			b = binary.AppendVarint(b, n)
		}
		b = appendBytes(b, m.Data)
	}
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b[start:], castagnoli))
}

func appendBytes(b, data []byte) []byte {
	return append(binary.AppendVarint(b, int64(len(data))), data...)
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// ErrDamaged is returned for content that fails its checksum.
var ErrDamaged = errors.New("the stored messages are damaged")

func decodeContent(b []byte) (Content, error) {
	var c Content
	end := len(b) - crc32.Size
	if end < 0 || crc32.Checksum(b[:end], castagnoli) != binary.LittleEndian.Uint32(b[end:]) {
		return c, ErrDamaged
	}
	d := decoder{rest: b[:end]}
	t := &c.Timings
	for _, phase := range [...]*time.Duration{&t.Blocked, &t.Connect, &t.TLS, &t.Wait, &t.Receive} {
		*phase = time.Duration(d.number()) * time.Microsecond
	}
	for _, m := range [...]*mitm.Message{&c.Request, &c.Response} {
		*m = mitm.Message{Size: d.number(), Cut: d.number() != 0, Head: d.bytes(), Body: d.bytes()}
	}
	for len(d.rest) > 0 {
		c.WebSocket = append(c.WebSocket, mitm.WebSocketMessage{
			Time: time.UnixMicro(d.number()).UTC(), FromClient: d.number() != 0, Opcode: int(d.number()),
			Size: d.number(), Cut: d.number() != 0, Data: d.bytes(),
		})
	}
	return c, d.err
}

type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) number() int64 {
	n, size := binary.Varint(d.rest)
	if size <= 0 {
		d.rest, d.err = nil, ErrDamaged
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) bytes() []byte {
	n := d.number()
	if n < 0 || n > int64(len(d.rest)) {
		d.rest, d.err = nil, ErrDamaged
	}
	if n == 0 || d.err != nil {
		return nil
	}
	data := d.rest[:n:n]
	d.rest = d.rest[n:]
	return data
}

// Content returns a record's messages, which are empty unless its kind is http.
func (s *Store) Content(ctx context.Context, id int64) (Content, error) {
	var at location
	locate, err := s.prepared(ctx, "SELECT t.segment, r.start, r.length"+fromRecords+"r.id = ?")
	if err == nil {
		err = locate.QueryRowContext(ctx, id).Scan(&at.segment, &at.start, &at.length)
	}
	if errors.Is(err, sql.ErrNoRows) {
		return Content{}, ErrNotFound
	} else if err != nil {
		return Content{}, err
	}
	r := contentReader{folder: s.folder}
	defer r.close()
	return r.read(at)
}

// A contentReader keeps open the segment that it last read.
type contentReader struct {
	folder
	segment int64
	file    *os.File
}

func (r *contentReader) read(at location) (Content, error) {
	if at.length <= 0 {
		return Content{}, nil
	}
	if r.file == nil || r.segment != at.segment {
		r.close()
		file, err := os.Open(r.path(segmentFile(at.segment)))
		if errors.Is(err, fs.ErrNotExist) {
			return Content{}, ErrNotFound // it expired after its row was read
		} else if err != nil {
			return Content{}, err
		}
		r.segment, r.file = at.segment, file
	}
	data := make([]byte, at.length)
	if _, err := r.file.ReadAt(data, at.start); err != nil && !errors.Is(err, io.EOF) {
		return Content{}, err
	}
	c, err := decodeContent(data)
	if err != nil {
		return Content{}, fmt.Errorf("%s at byte %d: %w", r.file.Name(), at.start, err)
	}
	return c, nil
}

func (r *contentReader) close() {
	if r.file != nil {
		_ = r.file.Close() // it was only read
		r.file = nil
	}
}
