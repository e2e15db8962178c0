package egress

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

// rule parses "[deny |target |private |passthrough ]RULE".
func rule(t testing.TB, text string) *Rule {
	t.Helper()
	action, options := Allow, Options{}
	switch word, rest, _ := strings.Cut(text, " "); word {
	case "deny", "target":
		action, text = Action(word), rest
	case "private":
		options.Private, text = true, rest
	case "passthrough":
		options.Passthrough, text = true, rest
	}
	r, err := ParseRule(action, text)
	if err == nil {
		r, err = r.With(options)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// policy compiles rules separated by "; ".
func policy(t testing.TB, s Settings, texts string) *Policy {
	t.Helper()
	var rules []*Rule
	for text := range strings.SplitSeq(texts, "; ") {
		if text != "" {
			rules = append(rules, rule(t, text))
		}
	}
	return NewPolicy(rules, s)
}

// flow parses "DEST[ at ADDRESS]".
func flow(t testing.TB, text string) Flow {
	t.Helper()
	text, addr, _ := strings.Cut(text, " at ")
	f, err := ParseFlow(text)
	if err != nil {
		t.Fatal(err)
	}
	f.Addr, _ = netip.ParseAddr(addr)
	return f
}

type verdicts struct {
	rules         string
	passes, fails []string
}

func (v verdicts) check(t *testing.T, s Settings) {
	t.Helper()
	p := policy(t, s, v.rules)
	for _, text := range slices.Concat(v.passes, v.fails) {
		if d := p.Decide(flow(t, text)); d.Passes() != slices.Contains(v.passes, text) {
			t.Errorf("under %q, %s is %s: %s", v.rules, text, d.Verdict, d.Reason)
		}
	}
}

func TestRulesCoverWhatTheySayAndNoMore(t *testing.T) {
	for _, v := range []verdicts{
		{"", nil, []string{"ok.test", "tcp://192.0.2.1:22", "icmp://192.0.2.1"}},
		{"ok.test",
			[]string{"ok.test", "http://OK.test.", "DELETE ok.test/x"},
			[]string{"notok.test", "ok.test.no.test", "a.ok.test", "ok.test:2222", "tcp://ok.test:443", "udp://ok.test:443", "icmp://ok.test"}},
		{"*.ok.test; deny no.ok.test",
			[]string{"a.ok.test", "a.b.ok.test", "a.no.ok.test"},
			[]string{"ok.test", "notok.test", "NO.ok.test."}},
		{"GET,HEAD https://ok.test/api/*",
			[]string{"ok.test/api/x", "HEAD ok.test/api/"},
			[]string{"POST ok.test/api/x", "http://ok.test/api/x", "http://ok.test:443/api/x", "ok.test/apix", "ok.test/API/x"}},
		{"tcp://192.0.2.0/24:1-1024; deny tcp://192.0.2.7:22; deny 192.0.2.8",
			[]string{"tcp://192.0.2.7:23", "tcp://192.0.2.9:22", "192.0.2.9"},
			[]string{"tcp://192.0.2.7:22", "tcp://192.0.2.8:23", "udp://192.0.2.9:22", "tcp://192.0.2.9:1025", "tcp://a.test:22 at 192.0.2.9"}},
		{"target app.test; deny app.test:22; deny DELETE app.test",
			[]string{"udp://app.test:22", "icmp://app.test", "app.test:8080", "tcp://app.test:443"},
			[]string{"tcp://app.test:22", "DELETE app.test:8080", "www.app.test"}},
		{"target https://app.test:8443/login",
			[]string{"app.test:8443/other"},
			[]string{"app.test", "http://app.test:8443", "tcp://app.test:22"}},
		{"*; deny 192.0.2.0/24", []string{"a.test", "a.test at 198.18.0.1"}, []string{"a.test:8443", "a.test at 192.0.2.1", "a.test at ::ffff:192.0.2.1", "a.test at 64:ff9b::192.0.2.1"}},
		{"@pypi", []string{"pypi.org", "files.pythonhosted.org"}, []string{"test.pypi.org", "registry.npmjs.org"}},
		{"ok.test; deny *", nil, []string{"ok.test"}},
	} {
		v.check(t, Settings{})
	}
}

// The special addresses here are only judged. Nothing is sent.
func TestTheAddressGuard(t *testing.T) {
	settings := Settings{
		Hosts:      map[string][]netip.Addr{"static.test": {netip.MustParseAddr("10.0.0.5")}, "engine.test": {netip.MustParseAddr("10.0.0.1")}},
		ByNameOnly: []string{"engine.test"},
		Own:        []netip.Addr{netip.MustParseAddr("192.0.2.2")},
		Reserved:   []netip.AddrPort{netip.MustParseAddrPort("[::]:9480")},
	}
	var special []string
	for _, addr := range []string{
		"127.0.0.1", "::1", "0.0.0.0", "::", "169.254.169.254", "fe80::1", "100.100.100.200", "168.63.129.16", "fd00:ec2::254",
		"224.0.0.1", "255.255.255.255", "192.0.2.2", "::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::169.254.169.254",
		"2002:7f00:1::", "2001:0:1:2:3:4:80ff:fffe",
	} {
		special = append(special, "a.test at "+addr, HostOf(netip.MustParseAddr(addr)).JoinPort(443))
	}
	private := []string{"a.test at 10.1.2.3", "a.test at 172.31.0.1", "a.test at 192.168.0.1", "a.test at 100.64.0.1", "a.test at fd12::1", "a.test at 64:ff9b::10.1.2.3"}
	for _, v := range []verdicts{
		{"*", []string{"a.test at 198.18.0.1", "a.test at 2001:db8::1", "a.test at 64:ff9b::198.18.0.1", "static.test at 10.0.0.5"}, slices.Concat(special, private, []string{"10.1.2.3", "engine.test"})},
		{"engine.test:8080; *.test", []string{"engine.test:8080 at 10.0.0.1"}, []string{"engine.test"}},
		{"private a.test", private, special},
		{"target a.test; target 0.0.0.0/0; target ::/0", private, special},
		{"a.test; 10.1.0.0/16", []string{"a.test at 10.1.2.3", "10.1.2.3"}, []string{"a.test at 10.2.0.1"}},
		{"a.test; tcp://10.1.0.0/16:22", nil, []string{"a.test at 10.1.2.3"}},
		{"a.test:8080; 127.0.0.1:8080; 0.0.0.0:8080", []string{"127.0.0.1:8080", "a.test:8080 at 127.0.0.1"}, []string{"a.test:8080 at 127.0.0.2", "0.0.0.0:8080"}},
		{"target 127.0.0.1; target 192.0.2.2", []string{"tcp://127.0.0.1:9479"}, []string{"127.0.0.1:9480", "tcp://192.0.2.2:9480"}},
		{"target 10.0.0.0/24; deny static.test", []string{"tcp://10.0.0.6:22"}, []string{"tcp://10.0.0.5:22"}},
	} {
		v.check(t, settings)
	}
	settings.Audit = true
	verdicts{"deny no.test", []string{"a.test", "udp://198.18.0.1:9"}, slices.Concat(special, private, []string{"no.test", "engine.test"})}.check(t, settings)
}

func TestAnAmbiguousPathNeitherLeavesAnAllowedPrefixNorSlipsPastADeny(t *testing.T) {
	allow, deny := policy(t, Settings{}, "ok.test/api/*"), policy(t, Settings{}, "ok.test; deny ok.test/admin/*")
	request := func(path string) Flow {
		f := flow(t, "ok.test")
		f.Path = path
		return f
	}
	for _, path := range []string{
		"/admin/x", "/api/../admin/x", "/api/%2e%2e/admin/x", "/api/.%2E/admin/x", "/api/..%2fadmin/x", "/api/%252e%252e%252fadmin/x",
		`/api/..\admin/x`, "/api/..%5cadmin/x", "/api/..;/admin/x", "/api//../admin/x", "/api/.. /admin/x", "/api/.%09./admin/x",
		"/api/%u002e%u002e/admin/x", "/api/a%2fb/../../admin/x", "//admin/x", "/./admin/x", "/%61dmin/x", "/ADMIN/x", "/admin",
		"/admin;v=1/x", "/admin./x", "/admin%00/x", "/admin/../api/x", "admin/x", "http://ok.test/admin/x",
		"/api/%c0%ae%c0%ae/admin/x", "/%c1%a1dmin/x", "/%e0%81%a1dmin/x", "/ａdmin/x", "/api/%EF%BC%8E%EF%BC%8E%EF%BC%8Fadmin/x",
		"/api/" + strings.Repeat("%25252e;a//.\\", 40) + strings.Repeat("/..", 90) + "/admin/x",
		"/api/%2e%2e/admin/" + strings.Repeat("x", maxReadingBytes),
	} {
		if allow.Decide(request(path)).Passes() {
			t.Errorf("%.80s left /api/*", path)
		}
		if deny.Decide(request(path)).Passes() {
			t.Errorf("%.80s slipped past the deny of /admin/*", path)
		}
	}
	for _, path := range []string{"/api/x", "/api/v1.2/a%20b.txt", "/%61pi/x", "/api/@acme%2fwidget", "/api/a/../b", "/api//x;y", "/api/x?next=/../../admin/x", "/api/%zz", "/api/admin/x"} {
		if !allow.Decide(request(path)).Passes() || !deny.Decide(request(path)).Passes() {
			t.Errorf("%s was refused", path)
		}
	}
}

func TestAMethodInLowerCaseIsDeniedAndNotAllowed(t *testing.T) {
	f := flow(t, "ok.test")
	f.Method = "delete"
	for _, rules := range []string{"ok.test; deny DELETE ok.test", "DELETE ok.test"} {
		if policy(t, Settings{}, rules).Decide(f).Passes() {
			t.Errorf("it passes under %q", rules)
		}
	}
}

func TestAPatternIsNotWidenedByItsOwnReadings(t *testing.T) {
	for _, rules := range []string{"ok.test/*;public", "ok.test/*.", "ok.test/s%2A"} {
		verdicts{rules, nil, []string{"ok.test/secret"}}.check(t, Settings{})
	}
	verdicts{"ok.test/@acme%2fwidget/*", []string{"ok.test/@acme%2Fwidget/x", "ok.test/@acme/widget/x"}, nil}.check(t, Settings{})
}

func TestAPathIsReadOnceHoweverManyRulesAskAboutIt(t *testing.T) {
	f := flow(t, "ok.test")
	f.Path = "/v/" + strings.Repeat("a/", 1800) + `%252e%25252e;x/..\//./%2f%5c. /%3b#`
	cost := func(rules int) float64 {
		p := policy(t, Settings{}, strings.Repeat("ok.test/v/*; ", rules))
		return testing.AllocsPerRun(1, func() { p.Decide(f) })
	}
	if one, fifty := cost(1), cost(50); fifty > 2*one {
		t.Errorf("%v allocations for one rule, %v for fifty", one, fifty)
	}
}

func TestWhatADenyRuleMustReadIsNeverRelayedUnread(t *testing.T) {
	hello := Flow{Host: flow(t, "ok.test").Host, Port: 443, Scheme: "https"}
	for rules, want := range map[string]bool{
		"ok.test":                                     false,
		"passthrough ok.test":                         true,
		"passthrough *.test; ok.test":                 false,
		"tcp://ok.test:443":                           true,
		"tcp://ok.test:443; target ok.test":           false,
		"passthrough ok.test; deny POST ok.test/x":    false,
		"tcp://ok.test:443; deny https://ok.test/x/*": false,
	} {
		if d := policy(t, Settings{}, rules).Decide(hello); !d.Passes() || d.Passthrough != want {
			t.Errorf("under %q: %+v, want Passthrough %v", rules, d, want)
		}
	}
	p := policy(t, Settings{}, "target ok.test; deny ok.test/admin*; deny ok.test:7000/x")
	for port, want := range map[uint16]bool{443: false, 8080: false, 7000: false, 22: true} {
		if d := p.Decide(Flow{Layer: Stream, Host: hello.Host, Port: port}); d.Passes() != want {
			t.Errorf("a tunnel to port %d is %s", port, d.Verdict)
		}
	}
}

func TestOnlyNamesThatSomeTrafficCouldReachAreLookedUp(t *testing.T) {
	p := policy(t, Settings{}, "*.ok.test; deny no.ok.test; deny POST get.ok.test; tcp://db.test:22; deny db.test:22; udp://ntp.test:123; deny tcp://ntp.test; 192.0.2.0/24")
	for name, want := range map[string]bool{"a.ok.test": true, "get.ok.test": true, "ntp.test": true, "no.ok.test": false, "db.test": false, "other.test": false} {
		if d := p.DecideName(Host{name: name}); d.Passes() != want {
			t.Errorf("%s is %s", name, d.Verdict)
		}
	}
}

func TestTheNarrowestRuleDecidesAndEveryMatchingRuleShapes(t *testing.T) {
	limited, err := rule(t, "*.ok.test").With(Options{Rate: Rate{Count: 20, Per: 1e9}})
	if err != nil {
		t.Fatal(err)
	}
	p := NewPolicy([]*Rule{limited, rule(t, "target a.ok.test"), rule(t, "a.ok.test/api/*")}, Settings{})
	d := p.Decide(flow(t, "a.ok.test/api/x"))
	if d.RuleText() != "a.ok.test/api/*" || !d.Target || !slices.Equal(d.Shaping, []*Rule{limited}) {
		t.Errorf("decision: %+v", d)
	}
}

func TestNearMisses(t *testing.T) {
	for _, tt := range [][3]string{
		{"*.example.com", "example.com", "*.example.com does not cover example.com"},
		{"example.com", "api.example.com", "subdomains need *.example.com"},
		{"example.com", "example.com:8443", "covers port 80,443, not 8443"},
		{"example.com", "tcp://example.com:443", "web traffic only"},
		{"GET example.com", "POST example.com", "does not cover POST"},
		{"example.com/api/*", "example.com/api/../x", "could read it as a path outside"},
		{"example.com/api", "example.com/api/x", "matched exactly"},
	} {
		if misses := policy(t, Settings{}, tt[0]).NearMisses(flow(t, tt[1])); len(misses) != 1 || !strings.Contains(misses[0], tt[2]) {
			t.Errorf("%s for %s: %q, want %q", tt[0], tt[1], misses, tt[2])
		}
	}
}

// BenchmarkDecide cycles through flows spread over the whole policy, so that the large one gets no help from the CPU's cache.
func BenchmarkDecide(b *testing.B) {
	for _, size := range []int{100, 100_000} {
		var rules []*Rule
		var flows []Flow
		for i := range size / 4 {
			addr := fmt.Sprintf("198.%d.%d.%d", 18+i>>16, i>>8&255, i&255)
			rules = append(rules, rule(b, fmt.Sprintf("host%d.example.test", i)), rule(b, fmt.Sprintf("GET *.site%d.test/api/*", i)),
				rule(b, "tcp://"+addr+":22"), rule(b, fmt.Sprintf("deny admin.site%d.test", i)))
			flows = append(flows, flow(b, fmt.Sprintf("host%d.example.test at 192.0.2.1", i)), flow(b, fmt.Sprintf("www.site%d.test/api/x at 192.0.2.1", i)),
				flow(b, "tcp://"+addr+":22"), flow(b, fmt.Sprintf("unknown%d.test", i)))
		}
		p := NewPolicy(rules, Settings{})
		b.Run(fmt.Sprint(size, "-rules"), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				if p.Decide(flows[i%size]).Passes() == (i%4 == 3) {
					b.Fatalf("wrong verdict for %+v", flows[i%size])
				}
			}
		})
	}
}
