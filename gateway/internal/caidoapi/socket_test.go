package caidoapi

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

// finishedTaskDocument selects what the newest Python client does.
const finishedTaskDocument = `subscription { finishedTask {
	task { __typename id ... on ReplayTask { replayEntry { id } } } status error { __typename code ... on RankUserError { reason } } } }`

type peer struct {
	*testing.T
	ctx  context.Context
	conn *websocket.Conn
}

func (r *rig) dial(protocol, token string) peer {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
	r.Cleanup(cancel)
	conn, _, err := websocket.Dial(ctx, r.url+"/ws/graphql", &websocket.DialOptions{Subprotocols: []string{protocol}})
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { _ = conn.CloseNow() })
	p := peer{r.T, ctx, conn}
	p.send("connection_init", "", map[string]string{"Authorization": "Bearer " + token})
	return p
}

func (p peer) send(messageType, id string, payload any) {
	p.Helper()
	if err := wsjson.Write(p.ctx, p.conn, map[string]any{"type": messageType, "id": id, "payload": payload}); err != nil {
		p.Fatal(err)
	}
}

func (p peer) expect(messageType, id, inPayload string) {
	p.Helper()
	var m socketMessage
	if err := wsjson.Read(p.ctx, p.conn, &m); err != nil || m.Type != messageType || m.ID != id || !strings.Contains(string(m.Payload), inPayload) {
		p.Fatalf("got %s %q %s, %v; want %s %q with %s", m.Type, m.ID, m.Payload, err, messageType, id, inPayload)
	}
}

func (p peer) expectClose(want websocket.StatusCode) {
	p.Helper()
	for {
		if err := wsjson.Read(p.ctx, p.conn, new(json.RawMessage)); err != nil {
			if websocket.CloseStatus(err) != want {
				p.Fatalf("closed with %v, want %d", err, want)
			}
			return
		}
	}
}

// finish runs a replay and reads its outcome, with no one subscribed.
func (r *rig) finish(token, session string) {
	r.Helper()
	r.ask(token, newSession, nil)
	r.ask(token, startTask(session, "a.test"), nil)
	for deadline := time.Now().Add(2 * time.Minute); !strings.Contains(r.ask(token, `{ replayEntry(id: `+session+`) { request { host } } }`, nil), "a.test"); {
		if time.Now().After(deadline) {
			r.Fatal("the replay did not finish")
		}
	}
}

func TestALateSubscriberHearsOfItsOwnTasksInBothProtocols(t *testing.T) {
	for protocol, words := range map[string]struct{ start, data, errorShape string }{
		"graphql-transport-ws": {"subscribe", "next", `[{"message"`},
		"graphql-ws":           {"start", "data", `{"message"`},
	} {
		t.Run(protocol, func(t *testing.T) {
			r := newRig(t)
			a, b := r.login("a"), r.login("b")
			r.finish(a, "1")
			r.ask(b, newSession, nil)
			r.ask(b, startTask("1", "slow.test"), nil)
			r.finish(b, "2")

			p := r.dial(protocol, b)
			p.expect("connection_ack", "", "")
			p.send(words.start, "bad", operation{Query: "subscription { other }"})
			p.expect("error", "bad", words.errorShape)
			p.send(words.start, "query", operation{Query: "{ scopes { id } }"})
			p.expect(words.data, "query", `{"data":{"scopes":[]}}`)
			p.expect("complete", "query", "")
			p.send(words.start, "s", operation{Query: finishedTaskDocument})
			p.expect(words.data, "s", `{"task":{"__typename":"ReplayTask","id":"2","replayEntry":{"id":"2"}},"status":"DONE","error":null}`)
			p.send(words.start, "s", operation{Query: finishedTaskDocument})
			p.expectClose(closeDuplicateID)
		})
	}
}

func TestACompletionIsRepeatedWhileNoOneHasReadIt(t *testing.T) {
	r := newRig(t)
	token := r.login("a")
	p := r.dial(protocolCurrent, token)
	p.expect("connection_ack", "", "")
	p.send("subscribe", "s", operation{Query: finishedTaskDocument})
	r.ask(token, newSession, nil)
	r.ask(token, startTask("1", "a.test"), nil)
	p.expect("next", "s", `"id":"1"`)
	p.expect("next", "s", `"id":"1"`)
}

func TestStoppingFreesTheID(t *testing.T) {
	r := newRig(t)
	current, legacy := r.dial(protocolCurrent, r.login("a")), r.dial(protocolLegacy, r.login("a"))
	current.expect("connection_ack", "", "")
	legacy.expect("connection_ack", "", "")
	for range 2 * maxSubscriptions {
		current.send("subscribe", "s", operation{Query: finishedTaskDocument})
		current.send("complete", "s", nil)
		legacy.send("start", "s", operation{Query: finishedTaskDocument})
		legacy.send("stop", "s", nil)
		legacy.expect("complete", "s", "")
	}
	current.send("ping", "", nil)
	current.expect("pong", "", "")
	legacy.send("connection_terminate", "", nil)
	legacy.expectClose(websocket.StatusNormalClosure)
}

func TestASocketNeedsAValidToken(t *testing.T) {
	r := newRig(t)
	r.dial(protocolCurrent, "None").expectClose(closeForbidden)
	legacy := r.dial(protocolLegacy, "None")
	legacy.expect("connection_error", "", "loginAsGuest")
	legacy.expectClose(closeForbidden)

	p := r.dial(protocolCurrent, r.login("a"))
	p.expect("connection_ack", "", "")
	r.removed.Store(true)
	p.send("subscribe", "s", operation{Query: finishedTaskDocument})
	p.expect("error", "s", "no valid token")
}
