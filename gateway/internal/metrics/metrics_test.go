package metrics

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/outlatch/outlatch/.ci/testenv"
	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/mitm"
)

func get(h http.Handler, path string) (int, string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, w.Body.String()
}

// scrape returns the value of each of our own series.
func scrape(m *Metrics) map[string]string {
	_, text := get(m.Handler(nil), "/metrics")
	series := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), " "); strings.HasPrefix(name, "outlatch_") {
			series[name] = value
		}
	}
	return series
}

func idle() State { return State{} }

func TestTrafficAndStateAreCounted(t *testing.T) {
	m := New("1.2.3", func() State {
		return State{
			Rules: map[string]int{"unresolved": 2}, RecordsLost: 7, Mirror: &api.CaidoMirror{State: "unreachable", Backlog: 9},
			Exports: map[string]Export{"otlp": {Backlog: 4}},
		}
	})
	stream := egress.Event{Kind: egress.KindHTTP, Verdict: egress.Allowed, Key: 1, Open: true}
	m.Exchange(&mitm.Exchange{Event: stream})
	stream.Open, stream.Duration = false, 2*time.Second
	m.Exchange(&mitm.Exchange{Event: stream, Status: 200})
	m.Exchange(&mitm.Exchange{Event: stream, Status: 101})
	m.Exchange(&mitm.Exchange{Event: egress.Event{Kind: egress.KindHTTP, Verdict: egress.Denied}, ErrorCode: "denied"})
	m.Exchange(&mitm.Exchange{Event: egress.Event{Kind: egress.KindTunnel, Verdict: egress.Audited}, ErrorCode: "refused"})
	m.Event(egress.Event{Kind: egress.KindDNS, Verdict: egress.Allowed, Packets: 40, Error: "no such host"})
	m.Event(egress.Event{Kind: egress.KindDNS, Verdict: egress.Allowed, Packets: 2, Error: "resolver: no answer"})
	m.Event(egress.Event{Kind: egress.KindRaw, Verdict: egress.Denied, Protocol: egress.TCP, Packets: 500, Open: true})
	m.Event(egress.Event{Kind: egress.KindRaw, Verdict: egress.Denied, Protocol: egress.TCP, Packets: 1000})
	m.Reloaded(errors.New("bad file"))

	got := scrape(m)
	for name, want := range map[string]string{
		`outlatch_requests_total{verdict="allowed"}`:                          "2",
		`outlatch_requests_total{verdict="denied"}`:                           "1",
		`outlatch_requests_total{verdict="audited"}`:                          "0",
		`outlatch_tunnels_total{verdict="audited"}`:                           "1",
		`outlatch_request_duration_seconds_count`:                             "1",
		`outlatch_request_duration_seconds_sum`:                               "2",
		`outlatch_upstream_errors_total{cause="refused"}`:                     "1",
		`outlatch_upstream_errors_total{cause="other"}`:                       "0",
		`outlatch_dns_queries_total{verdict="allowed"}`:                       "42",
		`outlatch_dns_failures_total`:                                         "2",
		`outlatch_out_of_band_flows_total{protocol="tcp",verdict="denied"}`:   "1",
		`outlatch_out_of_band_packets_total{protocol="tcp",verdict="denied"}`: "1000",
		`outlatch_config_reloads_total{result="failure"}`:                     "1",
		`outlatch_config_last_reload_successful`:                              "0",
		`outlatch_egress_rules{state="unresolved"}`:                           "2",
		`outlatch_records_lost_total`:                                         "7",
		`outlatch_export_backlog{sink="otlp"}`:                                "4",
		`outlatch_caido_backlog`:                                              "9",
		`outlatch_caido_state{state="unreachable"}`:                           "1",
	} {
		if got[name] != want {
			t.Errorf("%s = %q, want %s", name, got[name], want)
		}
	}
}

func TestAWorkloadCannotAddSeries(t *testing.T) {
	m := New("dev", idle)
	before := len(scrape(m))
	for i := range 10_000 {
		text := fmt.Sprintf("h%d.test", i)
		e := egress.Event{Host: text, Sandbox: text, Protocol: egress.Protocol(text), QueryType: text, Error: text, Verdict: verdicts[i%3]}
		for _, e.Kind = range []egress.Kind{egress.KindDNS, egress.KindRaw, egress.KindHTTP} {
			m.Event(e)
		}
		m.Exchange(&mitm.Exchange{Event: e, Method: text, ErrorCode: text, Status: i})
	}
	if after := len(scrape(m)); after != before {
		t.Errorf("%d series became %d", before, after)
	}
}

func TestStatesMatchTheAPI(t *testing.T) {
	for typ, ours := range map[reflect.Type][]string{reflect.TypeFor[api.Rule](): ruleStates, reflect.TypeFor[api.CaidoMirror](): caidoStates} {
		field, _ := typ.FieldByName("State")
		if diff := cmp.Diff(strings.Split(field.Tag.Get("enum"), ","), ours); diff != "" {
			t.Errorf("%v:\n%s", typ, diff)
		}
	}
}

func TestReadinessIsNotLiveness(t *testing.T) {
	why := errors.New("starting")
	h := New("dev", idle).Handler(func() error { return why })
	if code, body := get(h, "/readyz"); code != http.StatusServiceUnavailable || body != "not ready: starting\n" {
		t.Errorf("/readyz: %d %q", code, body)
	}
	if code, _ := get(h, "/healthz"); code != http.StatusOK {
		t.Errorf("/healthz: %d", code)
	}
	why = nil
	if code, _ := get(h, "/readyz"); code != http.StatusOK {
		t.Errorf("/readyz when ready: %d", code)
	}
}

// The table in the docs is the list of names that must stay.
func TestDocsListEveryMetricAndNoOther(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.ModuleRoot(t), "docs", "monitoring.md"))
	if err != nil {
		t.Fatal(err)
	}
	var documented, served []string
	for _, row := range regexp.MustCompile("(?m)^\\| `(outlatch_[^`]+)`").FindAllSubmatch(page, -1) {
		documented = append(documented, string(row[1]))
	}
	families, err := New("dev", idle).registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		var labels []string
		for _, pair := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, pair.GetName())
		}
		if name := family.GetName(); strings.HasPrefix(name, "outlatch_") {
			served = append(served, strings.TrimSuffix(name+"{"+strings.Join(labels, ",")+"}", "{}"))
		}
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(documented)), slices.Sorted(slices.Values(served))); diff != "" {
		t.Errorf("-documented +served:\n%s", diff)
	}
}
