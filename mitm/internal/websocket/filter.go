package websocket

// maxFragment is the most of one frame that a [Filter] holds.
const maxFragment = 1 << 20

// A Filter rewrites the payloads of a server's uncompressed frames. Frames keep
// their bounds, unless they are very large or Data holds some bytes back.
type Filter struct {
	// Data is given a message's payload in pieces, and returns what is to go out.
	Data func(p []byte, last bool) []byte
	// Control is given a control frame's payload.
	Control func(p []byte) []byte

	scanner      scanner
	payload, out []byte
	continued    bool // part of this frame has gone out
}

// Next takes the next bytes of the stream and returns those to send, valid until the next call.
func (f *Filter) Next(p []byte) []byte {
	f.out = f.out[:0]
	f.scanner.scan(p, f.visit)
	return f.out
}

func (f *Filter) visit(h *header, payload []byte) {
	f.payload = h.appendPayload(f.payload, payload)
	if h.control() {
		f.payload = f.payload[:min(len(f.payload), maxControl)]
	}
	if h.left > 0 && len(f.payload) < maxFragment {
		return
	}
	flags := h.flags
	if f.continued {
		flags &= finBit
	}
	if f.continued = h.left > 0; f.continued {
		flags &^= finBit
	}
	if h.control() {
		f.out = appendFrame(f.out, flags, f.Control(f.payload))
	} else {
		f.out = appendFrame(f.out, flags, f.Data(f.payload, flags&finBit != 0))
	}
	f.payload = f.payload[:0]
}
