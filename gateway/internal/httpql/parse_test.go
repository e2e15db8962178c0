package httpql

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/outlatch/outlatch/.ci/testenv"
)

// TestCorpus runs the cases of Caido's own parsers.
func TestCorpus(t *testing.T) {
	inputs, _ := filepath.Glob(filepath.Join(testenv.Data(t, "httpql-corpus"), "*", "*", "input.httpql"))
	if len(inputs) != 41 {
		t.Fatalf("found %d cases, want 41", len(inputs))
	}
	for _, input := range inputs {
		dir := filepath.Dir(input)
		kind := filepath.Base(filepath.Dir(dir))
		t.Run(kind+"/"+filepath.Base(dir), func(t *testing.T) {
			read := func(name string) []byte {
				data, err := os.ReadFile(filepath.Join(dir, name))
				if err != nil {
					t.Fatal(err)
				}
				return data
			}
			var want struct {
				Expect, Input string
				Result        bool
			}
			if kind == "regex" || kind == "string" {
				if err := json.Unmarshal(read("test.json"), &want); err != nil {
					t.Fatal(err)
				}
			}
			expr, bad := parse(string(read("input.httpql")))
			if fails := kind == "error" || want.Expect == "err"; fails != (bad != nil) {
				t.Fatalf("got %v, %+v", expr, bad)
			} else if fails {
				return
			}
			switch kind {
			case "ast":
				if want := strings.TrimSpace(string(read("output.ast"))); expr.String() != want {
					t.Errorf("got  %s\nwant %s", expr, want)
				}
			case "regex":
				if got := expr.(*Clause).Matches([]byte(want.Input)); got != want.Result {
					t.Errorf("%s on %q is %t", expr, want.Input, got)
				}
			case "string":
				if got := expr.(*Clause).Text; got != want.Input {
					t.Errorf("got %q, want %q", got, want.Input)
				}
			}
		})
	}
}

var shortForms = map[string]string{
	`source:intercept`:                  `source:intercept`,
	`id.gt:5 AND roundtrip.lte:100`:     `(row.id.gt:5 and resp.roundtrip.lte:100)`,
	`kind:raw or verdict.ne:denied`:     `(row.kind.eq:raw or row.verdict.ne:denied)`,
	`(out_of_band:true)and(id:007)`:     `(row.out_of_band.eq:true and row.id.eq:7)`,
	`sandbox:"a" or row.rule.cont:"<"`:  `(row.sandbox.eq:"a" or row.rule.cont:"<")`,
	"\uFEFFreq.tls.ne:false\r\n// note": `req.tls.ne:false`,
	`req.path.eq:"\ud83d\ude0a"`:        `req.path.eq:"😊"`,
	`preset:"No Styling"`:               `req.ext.nregex:/(?i)^\.(css|eot|less|otf|sass|scss|ttf|woff|woff2)$/`,
}

func TestShortForms(t *testing.T) {
	for query, want := range shortForms {
		if expr, err := Parse(query); err != nil || expr.String() != want {
			t.Errorf("%s: got %v, %v; want %s", query, expr, err, want)
		}
	}
}

var mistakes = []struct{ query, at, corrected string }{
	{`req.host.eq:example.com`, `example.com`, `req.host.eq:"example.com"`},
	{`(req.path.cont:/api)`, `/api`, `(req.path.cont:"/api")`},
	{`req.host.eq:'a b'`, `'a b'`, `req.host.eq:"a b"`},
	{`req.host.eq:“é”`, `“é”`, `req.host.eq:"é"`},
	{`req.host.eq:\"a\"`, `\"a\"`, `req.host.eq:"a"`},
	{`resp.code.eq:"200"`, `"200"`, `resp.code.eq:200`},
	{`resp.roundtrip.gt:500ms`, `500ms`, `resp.roundtrip.gt:500`},
	{`req.tls.eq:"True"`, `"True"`, `req.tls.eq:true`},
	{`req.host.eq: "a"`, ` `, `req.host.eq:"a"`},
	{`req.host.eq="a"`, `=`, `req.host.eq:"a"`},
	{`req.host:"a"`, ``, `req.host.eq:"a"`},
	{`resp.code >= 400`, ``, `resp.code.gte:400`},
	{`req.path contains "x"`, ``, `req.path.cont:"x"`},
	{`status == 500 && host != a.test`, `status`, `resp.code.eq:500 AND req.host.ne:"a.test"`},
	{`host CONTAINS api`, `host`, `req.host.cont:"api"`},
	{`host:a.test`, `host`, `req.host.eq:"a.test"`},
	{`response.status_code.ge:500`, `response.status_code.ge`, `resp.code.gte:500`},
	{`req.hots.eq:"a"`, `req.hots.eq`, `req.host.eq:"a"`},
	{`REQ.Host.EQ:"a"`, `REQ.Host.EQ`, `req.host.eq:"a"`},
	{`req.verdict.eq:"denied"`, `req.verdict.eq`, `row.verdict.eq:"denied"`},
	{`req.path.contains:"é" And kind:rwa`, `contains`, `req.path.cont:"é" AND kind:"raw"`},
	{`"é" AND verdict:blocked`, `blocked`, `"é" AND verdict:"denied"`},
	{`req.headers["A"].eq:"b"`, `req.headers`, `req.header["A"].eq:"b"`},
	{`req.header[Cookie].cont:"b"`, `Cookie`, `req.header["Cookie"].cont:"b"`},
	{`req.header.cont:"b"`, `req.header.cont`, `req.header.value.cont:"b"`},
	{`NOT req.path.cont:"x"`, `NOT req.path.cont:`, `req.path.ncont:"x"`},
	{`-kind:dns`, `-kind:`, `kind.ne:dns`},
	{`req.tls.eq:true resp.code.eq:200`, `resp`, `req.tls.eq:true AND resp.code.eq:200`},
	{`id:1 || id:2`, `||`, `id:1 OR id:2`},
	{`id:1 and`, `and`, `id:1`},
	{`or id:1`, `or `, `id:1`},
	{`(id:1`, `(`, `(id:1)`},
	{`id:1)`, `)`, `id:1`},
	{`(req.path.eq:"a)`, `"a)`, `(req.path.eq:"a")`},
	{`req.path.regex:"\d+\.js"`, `\`, `req.path.regex:"\\d+\\.js"`},
	{`req.path.regex:/admin/i`, `i`, `req.path.regex:/(?i)admin/`},
	{`req.host.regex:"*.a.test"`, `"*.a.test"`, `req.host.regex:".*\\.a\\.test"`},
	{`req.  ext.eq:""`, `  `, `req.ext.eq:""`},
	{`password`, `password`, `"password"`},
	{`example.com`, `example.com`, `"example.com"`},
	{`https://a.test/x`, `https://a.test/x`, `"https://a.test/x"`},
	{`id:1 /* note`, `/*`, `id:1 /* note*/`},
	{`req.created_at.gte:"2026-01-01"`, `gte`, `req.created_at.gt:"2026-01-01"`},
	{`preset:no-image`, `no-image`, `preset:"no-images"`},
	{`source.eq:"replay"`, `source.eq`, `source:"replay"`},

	// A guess that would change the meaning is worse than none.
	{`NOT (id:1 or id:2)`, `NOT `, ``},
	{`status in (200, 404)`, `status`, ``},
	{`resp.code.cont:"5"`, `cont`, ``},
	{`req.colour.eq:"red"`, `req.colour.eq`, ``},
	{`req.path.regex:/(?=a)/`, `/(?=a)/`, ``},
	{`req.created_at.gt:"yesterday"`, `"yesterday"`, ``},
	{`id:99999999999999999999`, `99999999999999999999`, ``},
	{`req.port.eq:`, ``, ``},
}

func TestErrorsPointAndCorrect(t *testing.T) {
	for _, c := range mistakes {
		_, err := Parse(c.query)
		e, ok := errors.AsType[*Error](err)
		if !ok {
			t.Errorf("%s: got %v", c.query, err)
		} else if at := string([]rune(c.query)[e.Offset:][:e.Length]); at != c.at || e.Corrected != c.corrected {
			t.Errorf("points at %q, want %q and the correction %s:\n%v", at, c.at, c.corrected, err)
		}
	}
}

func TestErrorText(t *testing.T) {
	_, err := Parse("\"é\" AND\nresp.code.eq:\"200\"")
	want := `bad query at character 22: resp.code takes digits only, without quotes, sign or unit
  "é" AND resp.code.eq:"200"
                       ^^^^^
try: "é" AND
resp.code.eq:200`
	if err == nil || err.Error() != want {
		t.Errorf("got:\n%v\nwant:\n%s", err, want)
	}
}

func TestLimits(t *testing.T) {
	nested := func(n int) string { return strings.Repeat("(", n) + "id:1" + strings.Repeat(")", n) }
	chain := func(n int) string { return "id:1" + strings.Repeat(" or id:1", n-1) }
	for query, want := range map[string]string{
		nested(maxNesting): "", nested(maxNesting + 1): "nest more than", nested(30_000): "nest more than",
		chain(maxClauses): "", chain(maxClauses + 1): "clauses", strings.Repeat(" ", maxLength+1): "longer than", "\"\xff\"": "UTF-8",
	} {
		if _, err := Parse(query); (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || len(err.Error()) > 1000) {
			t.Errorf("%.20s (%d bytes): got %.300v, want %q", query, len(query), err, want)
		}
	}
}

func TestDates(t *testing.T) {
	want := time.Date(2026, 6, 4, 17, 3, 0, 0, time.UTC)
	for _, text := range []string{
		"2026-06-04T17:03:00Z", "2026-06-04T19:03:00.000+02:00", "2026-06-04T17:03:00+0000", "2026-06-04T17:03:00", "2026-06-04 17:03",
		"Thu, 04 Jun 2026 12:03:00 -0500", "Thu, 04 Jun 2026 17:03:00 GMT", "Thursday, 04-Jun-26 17:03:00 GMT", "Thu Jun  4 17:03:00 2026",
	} {
		if got, ok := parseDate(text); !ok || !got.Equal(want) {
			t.Errorf("%s: got %v", text, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for query := range shortForms {
		f.Add(query)
	}
	for _, c := range mistakes {
		f.Add(c.query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		expr, err := Parse(query)
		if e, ok := errors.AsType[*Error](err); ok {
			if e.Offset+e.Length > utf8.RuneCountInString(query) {
				t.Errorf("the place is outside the query: %+v", e)
			}
			if strings.ContainsFunc(e.Error(), func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
				t.Errorf("a control character reached the message %q", e)
			}
			if _, err := Parse(e.Corrected); err != nil {
				t.Errorf("the correction is wrong: %v", err)
			}
			return
		}
		printed := expr.String()
		if strings.Count(printed, "(") >= maxNesting || len(printed) > maxLength {
			return // spelling out each grouping can pass a limit
		}
		if again, err := Parse(printed); err != nil || again.String() != printed {
			t.Errorf("%s was read again as %v, %v", printed, again, err)
		}
	})
}
