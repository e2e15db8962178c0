package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/outlatch/outlatch/gateway/api"
)

func TestReportStatesEveryGapAndKeepsRecordedTextInert(t *testing.T) {
	at := time.Date(2026, 3, 1, 13, 0, 0, 0, time.FixedZone("", 3600))
	scan := api.Coverage{OutOfBand: 2, Denied: 1, Audited: 4, Cut: 5}
	report := api.Report{
		First: at, Last: at, Totals: scan, Lost: 17, Expired: 3, Unresolved: []string{"gone.test"},
		Destinations: []api.Destination{{
			Host: "a|<b>![x](y)\n\x1b", Coverage: scan, Swept: 254,
			Ports: []api.PortCoverage{{Protocol: "tcp", OutOfBand: "1-65535", Open: "22,80"}},
		}},
		Gaps:    []api.Gap{{From: at, To: at, Records: 17, Cause: "the disk was full"}},
		Egress:  api.Egress{Topology: "routed", HoldsAgainst: "root", Rules: []api.Rule{{Action: "allow", Rule: "tcp://gone.test:22", State: "unresolved"}}},
		Changes: []api.Change{{Time: at, Kind: "remove", Removed: []api.Rule{{Action: "deny", Rule: "old.test", Client: "ci"}}}},
		Caido:   &api.CaidoReport{NotForwarded: 2},
	}
	var plain, marked strings.Builder
	writeReport(&plainDocument{w: &plain}, report)
	writeReport(markdownDocument{&marked}, report)
	for text, host := range map[string]string{plain.String(): `a|<b>![x](y)\x0a\x1b`, marked.String(): `| a\|\<b\>!\[x\](y)\\x0a\\x1b`} {
		for _, want := range []string{
			host + " (a sweep of 254 addresses)", "2026-03-01 12:00:00 UTC", "Holds against: root", "Audit mode let through 4 records",
			"1-65535", "22,80", "Records lost: 17", "the disk was full", "age limit: 3", "start was kept: 5", "allowed nothing: gone.test",
			"2 out-of-band flows and tunnels not forwarded", "tcp://gone.test:22", "removed deny old.test for ci",
		} {
			if !strings.Contains(text, want) {
				t.Errorf("%q is missing from:\n%s", want, text)
			}
		}
	}
}

func TestReportOfAKilledGatewayDoesNotClaimThatNothingWasLost(t *testing.T) {
	var text strings.Builder
	writeReport(markdownDocument{&text}, api.Report{Gaps: []api.Gap{{Cause: "killed"}}, Destinations: []api.Destination{{}}})
	if got := text.String(); strings.Contains(got, "No record was lost") || !strings.Contains(got, "| unknown | killed |") || !strings.Contains(got, "| (no valid host) |") {
		t.Error(got)
	}
}
