package socks

import (
	"bytes"
	"io"
	"net/netip"
	"testing"
)

type tape struct {
	io.Reader
	io.Writer
}

func anyone(string, string) bool { return true }

// FuzzHandshake has whatever the server accepts survive being asked for again by our client.
func FuzzHandshake(f *testing.F) {
	f.Add([]byte("\x05\x01\x00\x05\x01\x00\x03\x06a.test\x01\xbbearly"))
	f.Add([]byte("\x05\x02\x00\x02\x01\x01u\x01p\x05\x01\x00\x01\xc6\x12\x00\x01\x00\x50"))
	f.Add([]byte("\x05\x01\x00\x05\x01\x00\x04\x20\x01\x0d\xb8\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00\x50"))
	f.Add([]byte("\x05\x00\x05\x00\x00\x03\x01a\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = Connect(tape{bytes.NewReader(data), io.Discard}, Request{User: "u", Host: "a.test"})

		var answers, questions bytes.Buffer
		req, err := Accept(tape{bytes.NewReader(data), &answers}, anyone)
		if err != nil {
			return
		}
		_ = Succeeded.Send(&answers)
		if addr, err := netip.ParseAddr(req.Host); err == nil {
			req.Host = addr.WithZone("").String()
		}
		if offeredPassword := answers.Bytes()[1] == methodPassword; offeredPassword && req.User == "" {
			req.User = "u"
		}
		if err := Connect(tape{&answers, &questions}, req); err != nil || answers.Len() > 0 {
			t.Fatalf("%+v: %v, with %d bytes unread", req, err, answers.Len())
		}
		if again, err := Accept(tape{&questions, io.Discard}, anyone); err != nil || again != req {
			t.Fatalf("%+v came back as %+v, %v", req, again, err)
		}
	})
}
