package mitm

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/outlatch/outlatch/egress"
)

func TestRuleHeadersReplaceTheClients(t *testing.T) {
	eachMix(t, func(t *testing.T, d door, clientH2, originH2 bool) {
		w := newWorld(t, nil)
		w.setRules(must(ruleOf("*.lab.test").With(egress.Options{Headers: map[string]string{"X-Scan": "ticket-17"}})), ruleOf("a.lab.test"))
		w.web("a.lab.test", originH2, func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.Header["X-Scan"]) })
		get(t, w.httpClient(d, clientH2), "https://a.lab.test/", "X-Scan", "forged").assert(t, 200, "[ticket-17]")
		assertContains(t, string(w.exchange("/").Request.Head), "X-Scan: ticket-17")
	})
}

func TestRateDelaysAndDoesNotFail(t *testing.T) {
	t.Parallel()
	w := newWorld(t, nil)
	limited := func(count int, per time.Duration) *egress.Rule {
		return must(ruleOf("slow.test").With(egress.Options{Rate: egress.Rate{Count: count, Per: per}}))
	}
	w.setRules(limited(20, time.Second))
	w.web("slow.test", true, says("ok"))
	c, start := w.httpClient(transparent, true), time.Now()
	var wg sync.WaitGroup
	for range 11 {
		wg.Go(func() { get(t, c, "https://slow.test/").assert(t, 200, "ok") })
	}
	wg.Wait()
	if took := time.Since(start); took < 500*time.Millisecond {
		t.Errorf("11 requests at 20 a second took %v", took)
	}

	// A request that is waiting its turn ends with its rule, and an edit hands out no new turn.
	w.setRules(limited(1, time.Hour))
	get(t, c, "https://slow.test/").assert(t, 200, "ok")
	w.setRules(limited(1, time.Hour), ruleOf("other.test"))
	p := w.dial(connect, "slow.test", 80).send(request("slow.test", "/waiting"))
	w.take(func(x *Exchange) bool { return x.Open && x.Path == "/waiting" })
	w.setRules()
	p.reply().assertGatewayError(t, 403, "denied", "no longer allows")
}
