package httpapi_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/outlatch/outlatch/gateway"
	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/gateway/internal/gatewaytest"
	"github.com/outlatch/outlatch/gateway/internal/httpapi"
)

var openAPIFile = flag.String("openapi", "", "write the OpenAPI document to this file")

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantStatus(t *testing.T, err error, status int, text string) *api.Error {
	t.Helper()
	e, ok := errors.AsType[*api.Error](err)
	if !ok || e.Status != status || !strings.Contains(e.Message, text) {
		t.Fatalf("got %#v, want status %d with %q", err, status, text)
	}
	return e
}

// raw sends a request to the admin port with the token, unless headers replace it.
func raw(t *testing.T, rig *gatewaytest.Rig, method, path, body string, headers ...string) *http.Response {
	t.Helper()
	req := must(http.NewRequestWithContext(t.Context(), method, "http://"+rig.Info.Admin+path, strings.NewReader(body)))
	req.Header.Set("Authorization", "Bearer "+rig.Token)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	req.Host = req.Header.Get("Host")
	resp := must((&http.Transport{DisableKeepAlives: true}).RoundTrip(req))
	t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func TestClientReadsWhatWasRecorded(t *testing.T) {
	t.Parallel()
	rig := gatewaytest.New(t, nil).Start()
	first := rig.Send("POST", rig.Allowed+"/shop/cart?item=1", "needle")
	rig.Send("GET", rig.Allowed+"/shop/", "")
	denied := rig.Send("GET", rig.Denied+"/", "")

	check := func(t *testing.T, c *api.Client) {
		ctx := t.Context()
		page := must(c.List(ctx, api.Query{Desc: true, Limit: 2, Count: true}))
		rest := must(c.List(ctx, api.Query{Desc: true, After: page.Records[1].Cursor}))
		if page.Total != 3 || page.Records[0].ID != denied.ID || len(rest.Records) != 1 || rest.Records[0].ID != first.ID {
			t.Errorf("pages: %+v, then %+v", page, rest)
		}
		entry := must(c.Sitemap(ctx, api.SitemapQuery{All: true, PageSize: 1})).Entries[0]
		var har bytes.Buffer
		if err := c.Export(ctx, &har, api.Export{Format: "har", Selection: api.Selection{Filter: `req.body.cont:"needle"`}}); err != nil {
			t.Fatal(err)
		}
		for what, ok := range map[string]bool{
			"Get":          must(c.Get(ctx, first.ID)).Record.Query == "item=1",
			"Message":      bytes.HasSuffix(must(c.Message(ctx, first.ID, "response", false)).Body, []byte("\nneedle")),
			"View":         must(c.View(ctx, first.ID, api.ViewOptions{Search: "ne+dle"})).TotalHits == 1,
			"Curl":         strings.Contains(must(c.Curl(ctx, first.ID)), "/shop/cart?item=1"),
			"Histogram":    slices.ContainsFunc(must(c.Histogram(ctx, api.Selection{}, 5)).Buckets, func(b api.Bucket) bool { return b.Denied == 1 }),
			"Denials":      must(c.Denials(ctx, api.Selection{}))[0].Host == "other.test",
			"Fields":       slices.ContainsFunc(must(c.Fields(ctx)), func(f api.Field) bool { return f.Name == "req.host" }),
			"SitemapEntry": len(must(c.SitemapEntry(ctx, entry.ID, 1)).Requests) == 1 && entry.Count == 2,
			"Export":       json.Valid(har.Bytes()) && strings.Count(har.String(), "startedDateTime") == 1,
			"Report":       must(c.Report(ctx)).Totals.Decrypted == 2,
			"Recall":       must(c.Recall(ctx, must(c.Remember(ctx, "kept\n")))) == "kept\n",
		} {
			if !ok {
				t.Errorf("%s gave a wrong answer", what)
			}
		}
		scope := must(c.SaveScope(ctx, api.Scope{Name: "a/b c", Allowlist: []string{"app.*"}}))
		inScope := must(c.List(ctx, api.Query{Selection: api.Selection{Scope: scope.Name}}))
		if len(inScope.Records) != 2 || must(c.Scope(ctx, scope.Name)).ID != scope.ID || c.DeleteScope(ctx, scope.Name) != nil || len(must(c.Scopes(ctx))) != 0 {
			t.Errorf("the scope %+v did not come, select and go", scope)
		}
	}
	throughFolder := func(t *testing.T) {
		c, closer, err := gateway.Connect(rig.Options.DataDir)
		if err != nil {
			t.Fatal(err)
		}
		defer closer.Close()
		check(t, c)
	}
	t.Run("admin port", func(t *testing.T) { check(t, rig.Client) })
	t.Run("control socket", throughFolder)
	rig.Stop()
	t.Run("finished run", throughFolder)
}

func TestClientEditsThePolicy(t *testing.T) {
	t.Parallel()
	rig := gatewaytest.New(t, nil).Start()
	ctx, c := t.Context(), rig.Client
	denied := rig.Send("GET", rig.Denied+"/", "")
	rule := api.NewRule{Rule: must(c.Suggest(ctx))[0].Rule}
	expect := func(after, verdict string) {
		t.Helper()
		if checked, replayed := must(c.Check(ctx, rig.Denied, "")), must(c.Replay(ctx, api.Replay{ID: denied.ID})); checked.Verdict != verdict || replayed.Verdict != verdict {
			t.Fatalf("after %s the check is %s and a replay %s, want %s", after, checked.Verdict, replayed.Verdict, verdict)
		}
	}
	must(c.Reject(ctx, must(c.Propose(ctx, rule)).ID))
	expect("a rejection", "denied")
	added := must(c.Approve(ctx, must(c.Propose(ctx, rule)).ID)).Added[0]
	expect("an approval", "allowed")
	must(c.RemoveRule(ctx, added.ID, ""))
	expect("a removal", "denied")
	must(c.AddRule(ctx, rule))
	expect("an addition", "allowed")
}

func TestTheReportOfARunningGatewayHasThePolicyAsItIsNow(t *testing.T) {
	t.Parallel()
	rig := gatewaytest.New(t, nil).Start()
	rule := rig.Send("GET", rig.Allowed+"/", "").Rule
	rules := must(rig.Client.Report(t.Context())).Egress.Rules
	if !slices.ContainsFunc(rules, func(r api.Rule) bool { return r.Rule == rule && r.Hits == 1 }) {
		t.Errorf("%s has no hit in %+v", rule, rules)
	}
}

func TestBadInputIsA400ThatNamesTheFault(t *testing.T) {
	t.Parallel()
	rig := gatewaytest.New(t, nil).Start()
	for _, c := range []struct {
		method, path, body string
		status             int
		want               string
	}{
		{"GET", "/traffic?limit=many", "", 400, "query.limit"},
		{"GET", "/traffic?filtr=x", "", 400, "query.filtr"},
		{"GET", "/traffic/events?filter=nonsense", "", 400, "nonsense"},
		{"GET", "/traffic/export?format=har&filter=nonsense", "", 400, "nonsense"},
		{"POST", "/egress/rules", `{"rule": "a.test", "acton": "deny"}`, 400, "acton"},
		{"POST", "/egress/rules", `{"rule"`, 400, "JSON"},
		{"GET", "/traffic/99", "", 404, "99"},
		{"PUT", "/nothing", "", 404, "openapi.json"},
	} {
		resp := raw(t, rig, c.method, "/api/v1"+c.path, c.body)
		var e api.Error
		if err := json.NewDecoder(resp.Body).Decode(&e); err != nil || resp.StatusCode != c.status || e.Status != c.status || !strings.Contains(e.Message, c.want) {
			t.Errorf("%s %s: %d %+v, %v; want %d with %q", c.method, c.path, resp.StatusCode, e, err, c.status, c.want)
		}
	}
	_, err := rig.Client.List(t.Context(), api.Query{Selection: api.Selection{Filter: `req.hots.eq:"a"`}})
	if e := wantStatus(t, err, 400, "req.hots"); e.Query == nil || e.Query.Corrected != `req.host.eq:"a"` {
		t.Errorf("the query's fault did not cross the API: %+v", e.Query)
	}
}

func TestAdminPortChecksTokenHostAndOrigin(t *testing.T) {
	t.Parallel()
	rig := gatewaytest.New(t, nil).Start()
	for _, c := range []struct {
		path    string
		headers []string
		want    int
	}{
		{"/api/v1/egress", nil, 200},
		{"/api/v1/egress", []string{"Host", "LOCALHOST:1", "Origin", "http://localhost:1"}, 200},
		{"/api/v1/egress", []string{"Host", "[::1]:1"}, 200},
		{"/", []string{"Authorization", ""}, 200},
		{"/api/v1/egress", []string{"Authorization", ""}, 401},
		{"/api/v1/egress", []string{"Authorization", "Bearer "}, 401},
		{"/api/v1/egress", []string{"Authorization", "Bearer " + rig.Token[1:]}, 401},
		{"/api/v1/egress", []string{"Authorization", "Basic " + rig.Token}, 401},
		{"/api/v1/openapi.json", []string{"Authorization", ""}, 401},
		{"/x/../api/v1/egress", []string{"Authorization", ""}, 404},
		{"/api/v1/egress", []string{"Host", "rebound.test"}, 403},
		{"/", []string{"Host", "localhost.rebound.test"}, 403},
		{"/api/v1/egress", []string{"Origin", "http://127.0.0.1:1"}, 403},
		{"/api/v1/egress", []string{"Origin", "null"}, 403},
	} {
		if got := raw(t, rig, "GET", c.path, "", c.headers...).StatusCode; got != c.want {
			t.Errorf("%s with %q: %d, want %d", c.path, c.headers, got, c.want)
		}
	}
}

func TestEventStreamResumesAndEnds(t *testing.T) {
	t.Parallel()
	rig := gatewaytest.New(t, nil).Start()
	first := rig.Send("GET", rig.Allowed+"/first", "")
	resp := raw(t, rig, "GET", "/api/v1/traffic/events?finished=true", "", "Last-Event-ID", fmt.Sprint(first.Seq))
	events := bufio.NewReader(resp.Body)
	second := rig.Send("GET", rig.Allowed+"/second", "")
	var seen string
	for !strings.Contains(seen, "data:") {
		seen += must(events.ReadString('\n'))
	}
	if !strings.Contains(seen, fmt.Sprintf("event: record\nid: %d\n", second.Seq)) || !strings.Contains(seen, `"/second"`) {
		t.Errorf("the stream began with %q", seen)
	}
	rig.Stop()
	if rest := must(io.ReadAll(events)); !bytes.Contains(rest, []byte("event: end")) {
		t.Errorf("the stream ended with %q", rest)
	}
}

func TestConcurrentCallersGetNoError(t *testing.T) {
	t.Parallel()
	rig := gatewaytest.New(t, nil).Start()
	original := rig.Send("GET", rig.Allowed+"/", "")
	callers, ctx := errgroup.WithContext(context.Background())
	for i := range 50 {
		callers.Go(func() error {
			_, replayErr := rig.Client.Replay(ctx, api.Replay{ID: original.ID})
			_, ruleErr := rig.Client.AddRule(ctx, api.NewRule{Rule: fmt.Sprintf("host%d.test", i)})
			_, listErr := rig.Client.List(ctx, api.Query{})
			return errors.Join(replayErr, ruleErr, listErr)
		})
	}
	if err := callers.Wait(); err != nil {
		t.Fatal(err)
	}
	records, rules := must(rig.Client.List(t.Context(), api.Query{})).Records, must(rig.Client.Egress(t.Context())).Rules
	if len(records) != 51 || len(rules) != 52 {
		t.Errorf("%d records and %d rules, want 51 and 52", len(records), len(rules))
	}
}

// The console's types are generated from the file that this test writes.
func TestOpenAPIDescribesEveryDocumentedOperation(t *testing.T) {
	t.Parallel()
	reply := httptest.NewRecorder()
	httpapi.New(nil, nil).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/api/v1/openapi.json", nil))
	document := reply.Body.Bytes()
	if *openAPIFile != "" {
		if err := os.WriteFile(*openAPIFile, document, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var spec struct{ Paths map[string]map[string]any }
	if err := json.Unmarshal(document, &spec); err != nil || len(spec.Paths) == 0 || bytes.Contains(document, []byte("ErrorModel")) {
		t.Fatalf("%v: %.300s", err, document)
	}
	manual := string(must(os.ReadFile("../../../docs/api.md")))
	operations := 0
	for path, methods := range spec.Paths {
		for method := range methods {
			operations++
			if route := strings.ToUpper(method) + " " + path; !strings.Contains(manual, "| `"+route+"` |") {
				t.Errorf("docs/api.md lacks %s", route)
			}
		}
	}
	if rows := strings.Count(manual, "| `GET /") + strings.Count(manual, "| `POST /") + strings.Count(manual, "| `DELETE /"); rows != operations {
		t.Errorf("docs/api.md lists %d operations, and the API has %d", rows, operations)
	}
}
