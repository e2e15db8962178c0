package config

import "testing"

func TestCaidoURLTakesWhatPeoplePaste(t *testing.T) {
	for text, want := range map[string]string{
		"127.0.0.1:8080":                        "http://127.0.0.1:8080",
		" http://localhost:8080/#/http-history": "http://localhost:8080",
		"HTTP://[::1]:8080/graphql/":            "http://[::1]:8080",
		"https://tools.test/caido/graphql":      "https://tools.test/caido",

		"": "", "socks5://127.0.0.1:8080": "", "http://user:pass@127.0.0.1": "", "127.0.0.1:80800": "", "127.0.0.1:0": "", "http://": "", "8080": "",
	} {
		var u CaidoURL
		got := ""
		if u.UnmarshalText([]byte(text)) == nil {
			got = u.URL.String()
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}
