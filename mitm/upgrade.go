package mitm

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/outlatch/outlatch/mitm/internal/http1"
	"github.com/outlatch/outlatch/mitm/internal/http2"
	"github.com/outlatch/outlatch/mitm/internal/inject"
	"github.com/outlatch/outlatch/mitm/internal/websocket"
)

// upgrade follows the two ends into the protocol that they have agreed on.
func (x *exchange) upgrade() *failure {
	x.closeNear = true
	if err := x.near.flush(); err != nil {
		return clientGone(err)
	}
	x.mu.Lock()
	uploading, ambiguous := x.uploading, x.ambiguous
	x.mu.Unlock()
	if x.session.replayer != nil {
		return nil
	}
	if uploading != nil && !ambiguous {
		<-uploading
	}
	x.stopHelpers()

	client, origin := x.session.conn, x.origin.conn
	switch x.switchesTo(x.response) {
	case "h2c", "h2":
		x.upgraded = x.continueOverHTTP2
	case "websocket":
		x.relayWebSocket()
	default:
		x.note("the rest of the connection was relayed unread")
		x.splice(client, origin, nil, x.maskTap())
	}
	return nil
}

// switchesTo returns the protocol of a 101 response if it is one that we read, or else "".
func (x *exchange) switchesTo(response *http1.Head) string {
	for _, protocol := range []string{"websocket", "h2c", "h2"} {
		if response.Status == http.StatusSwitchingProtocols && http1.HasToken(cmp.Or(response.Upgrade, x.request.Upgrade), protocol) {
			return protocol
		}
	}
	return ""
}

// continueOverHTTP2 takes over both ends, since otherwise the requests that
// follow an upgrade to h2c would be neither judged nor recorded.
func (x *exchange) continueOverHTTP2() {
	s, origin, sent := x.session, x.origin, time.Now()
	x.note("upgraded to HTTP/2")
	s.dest = *x.dest
	var first *http2.Stream
	conn := s.newHTTP2(func(stream *http2.Stream) {
		if stream != first {
			s.serveStream(stream)
			return
		}
		stream.OnFail(func(err error) { x.uploadFailed(clientGone(err)) })
		head, more, err := x.far.readResponse()
		if err != nil {
			x.end(x.noResponse(err))
			return
		}
		x.end(x.receive(head, more, sent))
	})
	first = conn.Upgraded(x.request.Method)

	x.mu.Lock()
	origin.key.multiplex, origin.h2 = true, x.proxy.newHTTP2Client(origin)
	x.near, x.far = http2Leg{Stream: first}, http2Leg{origin.h2.Upgraded(x.request.Method), x.query.Scheme}
	x.responding, x.ending, x.helped, x.responseCopy = false, false, false, capture{}
	x.mu.Unlock()
	x.proxy.pool.add(origin, true)
	s.runHTTP2(conn)
}

func (x *exchange) maskTap() tap {
	if x.secrets == nil {
		return nil
	}
	// Nothing is held back, since there is no telling where a message ends.
	stream := inject.Stream{Mask: x.echoMask()}
	return func(p []byte) []byte { return slices.Concat(stream.Next(p, false), stream.Release()) }
}

func (x *exchange) relayWebSocket() {
	room := x.proxy.cfg.Limits.StoredBody
	recorder := func(fromClient bool) *websocket.Recorder {
		return &websocket.Recorder{Room: &room, Emit: func(m websocket.Message) {
			x.record.WebSocket = append(x.record.WebSocket, WebSocketMessage{
				Time: time.Now(), FromClient: fromClient, Opcode: m.Opcode, Data: m.Data, Size: m.Size, Cut: m.Cut})
		}}
	}
	recording := func(r *websocket.Recorder) tap {
		return func(p []byte) []byte {
			x.mu.Lock()
			defer x.mu.Unlock()
			r.Write(p)
			return p
		}
	}
	sent, received := recorder(true), recorder(false)
	down := recording(received)
	if x.secrets != nil {
		stream := inject.Stream{Mask: x.echoMask()}
		filter := websocket.Filter{Data: stream.Next, Control: func(p []byte) []byte {
			p, _ = stream.Mask.Apply(p)
			return p
		}}
		record := down
		down = func(p []byte) []byte { return record(filter.Next(p)) }
	}
	x.splice(x.session.conn, x.origin.conn, recording(sent), down)

	x.mu.Lock()
	sent.Close()
	received.Close()
	dropped := sent.Dropped + received.Dropped
	x.responseCopy.ended = dropped == 0
	x.mu.Unlock()
	if dropped > 0 {
		x.note(fmt.Sprintf("%d more WebSocket messages were relayed but not stored", dropped))
	}
}
