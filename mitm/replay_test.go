package mitm

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/egress"
)

func TestReplay(t *testing.T) {
	t.Parallel()
	w := newWorld(t, allow("api.test", "target lab.test"), withSecret("api.test"))
	got := make(chan string, 1)
	origin := func(p *peer) {
		head := p.head()
		got <- head + p.read(5)
		switch {
		case strings.Contains(head, "/hang"):
			p.rest()
		case !strings.Contains(head, "/drop"):
			p.send(okReply)
		}
	}
	w.raw("api.test", 443, origin)
	w.raw("lab.test", 443, origin)
	replay := func(ctx context.Context, to Origin, raw string) *Exchange {
		to.Port, to.TLS = 443, true
		return w.proxy.Replay(ctx, w.client.Load(), to, []byte(raw))
	}
	post := func(path, fields string) string {
		return "PUT " + path + " HTTP/1.1\r\nhost:api.test\r\ncontent-length: 5\r\n" + fields + "\r\n0\r\n\r\n"
	}
	api, ctx := Origin{Host: "api.test"}, t.Context()

	raw := post("/%zz", "X-Key: "+placeholder+"\r\n")
	x := replay(ctx, api, raw+"extra")
	assertEqual(t, "sent", <-got, strings.Replace(raw, placeholder, secret, 1))
	assertEqual(t, "recorded", string(x.Request.Head)+string(x.Request.Body), raw)
	assertEqual(t, "result", fmt.Sprintf("%s %s %d %s", x.Sandbox, x.Verdict, x.Status, x.Response.Body), "box allowed 200 ok")
	assertNote(t, x, "5 bytes")

	assertEqual(t, "no answer", replay(ctx, api, post("/drop", "")).ErrorCode, "protocol")
	<-got
	assertEqual(t, "connections, one each and no retry", w.dialsTo("api.test"), 2)

	assertEqual(t, "ambiguous, to a target", replay(ctx, Origin{Host: "lab.test"}, post("/", chunked)).Status, 200)
	assertEqual(t, "sent", <-got, post("/", chunked))

	hanging, cancel := context.WithCancel(ctx)
	w.wg.Go(func() { <-got; cancel() })
	assertContains(t, replay(hanging, api, post("/hang", "")).Error, "stopped")

	for want, x := range map[string]*Exchange{
		"no rule allows": replay(ctx, Origin{Host: "no.test"}, request("api.test", "/")),
		"rule allows it": replay(ctx, Origin{Host: "api.test", SNI: "no.test"}, request("api.test", "/")),
		"ambiguous":      replay(ctx, api, post("/", chunked)),
		"blank line":     replay(ctx, api, "GET / HTTP/1.1\r\n"),
		"not HTTP/1":     replay(ctx, api, "hello\r\n\r\n"),
		"bad host":       replay(ctx, Origin{Host: "a b"}, request("api.test", "/")),
	} {
		assertEqual(t, want, x.Verdict, egress.Denied)
		assertContains(t, x.Reason, want)
	}
	w.assertUntouched("no.test")
	assertEqual(t, "passed to Record", w.dump(), "")
}
