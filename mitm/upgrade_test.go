package mitm

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
)

func echoWebSocket(rw http.ResponseWriter, r *http.Request) {
	conn := must(websocket.Accept(rw, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1}))
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(-1)
	for {
		kind, data, err := conn.Read(context.Background())
		if err != nil || string(data) == "hang up" || conn.Write(context.Background(), kind, data) != nil {
			return
		}
	}
}

func dialWebSocket(t *testing.T, c *http.Client, url string, mode websocket.CompressionMode) *websocket.Conn {
	t.Helper()
	conn, _, err := websocket.Dial(t.Context(), url, &websocket.DialOptions{HTTPClient: c, CompressionMode: mode, CompressionThreshold: 1})
	if err != nil {
		t.Fatal(err)
	}
	conn.SetReadLimit(-1)
	t.Cleanup(func() { _ = conn.CloseNow() })
	return conn
}

func assertEchoes(t *testing.T, conn *websocket.Conn, text string) {
	t.Helper()
	if err := conn.Write(t.Context(), websocket.MessageText, []byte(text)); err != nil {
		t.Fatal(err)
	}
	_, got, _ := conn.Read(t.Context())
	assertEqual(t, "echo", string(got), text)
}

func TestWebSocketMessagesAreRecorded(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := newWorld(t, allow("ws.test"))
		w.web("ws.test", true, echoWebSocket)
		c := w.httpClient(d, false)
		c.Transport.(*http.Transport).Protocols.SetHTTP2(true)
		long := strings.Repeat("again and ", 20_000)
		for url, mode := range map[string]websocket.CompressionMode{
			"ws://ws.test/": websocket.CompressionDisabled, "wss://ws.test/": websocket.CompressionContextTakeover,
		} {
			conn := dialWebSocket(t, c, url, mode)
			var want []string
			for _, text := range []string{"hello hello hello", "", long, "again and again"} {
				assertEchoes(t, conn, text)
				want = append(want, "true 1 "+text, "false 1 "+text)
			}
			conn.Close(websocket.StatusNormalClosure, "bye")
			want = append(want, "true 8 \x03\xe8bye", "false 8 \x03\xe8bye")

			x := w.exchange("/")
			var got []string
			for _, m := range x.WebSocket {
				got = append(got, fmt.Sprintf("%v %d %s", m.FromClient, m.Opcode, m.Data))
			}
			assertEqual(t, "messages", strings.Join(got, "|"), strings.Join(want, "|"))
			assertEqual(t, "status", x.Status, 101)
		}
	})
}

func TestWebSocketRecordIsCappedAndACloseIsPrompt(t *testing.T) {
	w := newWorld(t, allow("ws.test"), withLimits(Limits{StoredBody: 1000}))
	w.web("ws.test", false, echoWebSocket)
	conn := dialWebSocket(t, w.httpClient(transparent, false), "wss://ws.test/", websocket.CompressionDisabled)
	for range 5 {
		assertEchoes(t, conn, strings.Repeat("m", 1<<20))
	}
	_ = conn.Write(t.Context(), websocket.MessageText, []byte("hang up"))
	_, _, err := conn.Read(t.Context())
	assertContains(t, fmt.Sprint(err), io.EOF.Error())
	_ = conn.CloseNow()

	x := w.exchange("/")
	if m := x.WebSocket; len(m) != 1 || len(m[0].Data) != 1000 || m[0].Size != 1<<20 || !m[0].Cut || !x.Response.Cut {
		t.Errorf("stored %d messages", len(m))
	}
	assertNote(t, x, "10 more WebSocket messages")
}
