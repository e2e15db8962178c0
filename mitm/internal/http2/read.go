package http2

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	h2 "golang.org/x/net/http2"
)

const (
	errProtocol    = h2.ConnectionError(h2.ErrCodeProtocol)
	errFlowControl = h2.ConnectionError(h2.ErrCodeFlowControl)
	// maxInterim bounds the interim responses that wait to be read.
	maxInterim = 64
)

func (c *Conn) readFrames() error {
	if c.handler != nil {
		preface, err := c.conn.Peek(len(h2.ClientPreface))
		if err != nil {
			return err
		}
		if string(preface) != h2.ClientPreface {
			return errProtocol
		}
		c.conn.Discard(len(preface))
	}
	for first := true; ; first = false {
		frame, err := c.framer.ReadFrame()
		switch _, settings := frame.(*h2.SettingsFrame); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return errors.Join(err, h2.ConnectionError(h2.ErrCodeNo))
		case errors.Is(err, h2.ErrFrameTooLarge):
			return h2.ConnectionError(h2.ErrCodeFrameSize)
		case first && err == nil && !settings:
			return errProtocol
		}
		c.mu.Lock()
		before := c.out.size()
		if first {
			c.peerStreams = maxStreams
		}
		if err == nil {
			err = c.process(frame)
		}
		if bad, ok := errors.AsType[h2.StreamError](err); ok {
			err = c.reject(bad)
		}
		if c.out.size() > before {
			if c.owed++; c.owed > maxOwed {
				err = h2.ConnectionError(h2.ErrCodeEnhanceYourCalm)
			}
			c.flush()
		}
		c.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

func (c *Conn) process(frame h2.Frame) error {
	id := frame.Header().StreamID
	s := c.streams[id]
	unopened := id > c.lastID && !c.draining || id != 0 && id%2 == 0
	switch f := frame.(type) {
	case *h2.MetaHeadersFrame:
		return c.onHeaders(s, f)
	case *h2.DataFrame:
		if unopened {
			return errProtocol
		}
		return c.onData(s, f)
	case *h2.WindowUpdateFrame:
		if unopened {
			return errProtocol
		}
		return c.onWindowUpdate(s, f)
	case *h2.RSTStreamFrame:
		if unopened {
			return errProtocol
		}
		if s != nil && f.ErrCode == h2.ErrCodeRefusedStream && !s.gotHead {
			s.fail(ErrUnprocessed)
		} else if s != nil {
			s.fail(Reset(f.ErrCode))
		}
	case *h2.SettingsFrame:
		if !f.IsAck() {
			return c.onSettings(f)
		}
	case *h2.PingFrame:
		if !f.IsAck() {
			return c.framer.WritePing(true, f.Data)
		}
	case *h2.GoAwayFrame:
		c.draining = true
		for _, s := range c.streams {
			if c.handler == nil && s.id > f.LastStreamID {
				s.fail(ErrUnprocessed)
			}
		}
		c.flush()
	case *h2.PushPromiseFrame:
		return errProtocol
	}
	return nil
}

// reject resets a stream on which the peer has made a mistake.
func (c *Conn) reject(bad h2.StreamError) error {
	s := c.streams[bad.StreamID]
	if s == nil && c.handler != nil && bad.StreamID > c.lastID && bad.StreamID%2 == 1 {
		// The handler still runs, so that the attempt is on record.
		if s = c.accept(bad.StreamID); s == nil {
			return nil
		}
	}
	if s != nil {
		s.fail(fmt.Errorf("%w: %w", ErrMalformed, cmp.Or[error](bad.Cause, bad)))
	}
	return c.framer.WriteRSTStream(bad.StreamID, bad.Code)
}

// accept opens a client's stream, or refuses it. Handlers count until they
// return, so that resetting streams does not buy more of them.
func (c *Conn) accept(id uint32) *Stream {
	if c.draining || len(c.streams) >= maxStreams || c.users >= 2*maxStreams {
		c.lastID = id
		_ = c.framer.WriteRSTStream(id, h2.ErrCodeRefusedStream)
		return nil
	}
	s := c.newStream()
	c.open(s, id)
	c.start(s)
	return s
}

func (c *Conn) onHeaders(s *Stream, f *h2.MetaHeadersFrame) error {
	switch id := f.StreamID; {
	case id%2 == 0, id > c.lastID && c.handler == nil:
		return errProtocol
	case id > c.lastID:
		s = c.accept(id)
	}
	switch {
	case s == nil:
		return nil // frames may be in flight when a stream is reset
	case s.gotEnd:
		return h2.StreamError{StreamID: s.id, Code: h2.ErrCodeStreamClosed}
	case s.gotHead && (!f.StreamEnded() || f.Truncated || len(f.PseudoFields()) > 0):
		return s.malformed("its trailer is malformed")
	case s.gotHead:
		s.trailer = renderTrailer(f.Fields)
	case len(s.heads) == maxInterim:
		return s.malformed("it has too many interim responses")
	default:
		if err := s.onHead(f); err != nil {
			return err
		}
	}
	return s.arrived(f.StreamEnded())
}

func (c *Conn) onData(s *Stream, f *h2.DataFrame) error {
	size, data := int(f.Length), f.Data()
	if c.receiveWindow -= size; c.receiveWindow < 0 {
		return errFlowControl
	}
	var err error
	switch {
	case s == nil:
	case s.gotEnd:
		err = h2.StreamError{StreamID: s.id, Code: h2.ErrCodeStreamClosed}
	case !s.gotHead:
		err = s.malformed("it has data before its head")
	case size > s.receiveWindow:
		err = h2.StreamError{StreamID: s.id, Code: h2.ErrCodeFlowControl}
	case s.expected >= 0 && int64(len(data)) > s.expected:
		err = s.malformed("it is longer than its content-length")
	default:
		s.receiveWindow -= size
		if s.expected >= 0 {
			s.expected -= int64(len(data))
		}
		if s.discarding {
			data = nil
		}
		if len(data) > 0 {
			_, _ = s.in.Write(data)
		}
		s.credit(size - len(data))
		return s.arrived(f.StreamEnded())
	}
	c.credit(size)
	return err
}

func (c *Conn) onWindowUpdate(s *Stream, f *h2.WindowUpdateFrame) error {
	defer c.writable.Broadcast()
	switch n := int(f.Increment); {
	case f.StreamID == 0 && c.sendWindow > maxWindow-n:
		return errFlowControl
	case f.StreamID == 0:
		c.sendWindow += n
	case s != nil && s.sendWindow > maxWindow-n:
		return h2.StreamError{StreamID: s.id, Code: h2.ErrCodeFlowControl}
	case s != nil:
		s.sendWindow += n
	}
	return nil
}

func (c *Conn) onSettings(f *h2.SettingsFrame) error {
	const maxSettings = 100
	if f.NumSettings() > maxSettings {
		return errProtocol
	}
	err := f.ForeachSetting(func(setting h2.Setting) error {
		if err := setting.Valid(); err != nil {
			return err
		}
		switch setting.ID {
		case h2.SettingHeaderTableSize:
			c.encoder.SetMaxDynamicTableSize(setting.Val)
		case h2.SettingMaxConcurrentStreams:
			c.peerStreams = int(min(setting.Val, maxStreams))
		case h2.SettingInitialWindowSize:
			for _, s := range c.streams {
				s.sendWindow += int(setting.Val) - c.peerWindow
			}
			c.peerWindow = int(setting.Val)
			c.writable.Broadcast()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.framer.WriteSettingsAck()
}

// credit returns n consumed bytes to the peer's window, a batch at a time.
func (c *Conn) credit(n int) {
	if c.unreturned += n; c.unreturned >= streamWindow/4 {
		_ = c.framer.WriteWindowUpdate(0, uint32(c.unreturned))
		c.receiveWindow += c.unreturned
		c.unreturned = 0
		c.flush()
	}
}
