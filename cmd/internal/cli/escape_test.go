package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestInertSpellsOutWhatATerminalWouldActOn(t *testing.T) {
	for _, c := range []struct{ in, line, text string }{
		{"naïve 世界 \ufffd", "naïve 世界 \ufffd", "naïve 世界 \ufffd"},
		{"\x1b]0;title\a", `\x1b]0;title\x07`, `\x1b]0;title\x07`},
		{"a\r\n\tb\n", `a\x0d\x0a\x09b\x0a`, "a\r\n\tb\n"},
		{"denied\rallowed", `denied\x0dallowed`, `denied\x0dallowed`},
		{"\u009b2J\x9b\x7f", `\u009b2J\x9b\x7f`, `\u009b2J\x9b\x7f`},
		{"gpj.\u202eexe", `gpj.\u202eexe`, `gpj.\u202eexe`},
	} {
		if line, text := inert(c.in), inertText(c.in); line != c.line || text != c.text {
			t.Errorf("%q gave %q and %q, want %q and %q", c.in, line, text, c.line, c.text)
		}
	}
}

func FuzzInertOutput(f *testing.F) {
	f.Add("plain \x1b[2J \u009b \x7f \u202e 世界")
	f.Add("\xc2\xff\xe2\x80")
	f.Fuzz(func(t *testing.T, s string) {
		if line := inert(s); strings.ContainsFunc(line, active) || !utf8.ValidString(line) {
			t.Errorf("inert gave %q", line)
		}
		plain, _ := json.Marshal(s)
		var out bytes.Buffer
		w := &inertJSON{w: &out}
		for i := range plain {
			if _, err := w.Write(plain[i : i+1]); err != nil {
				t.Fatal(err)
			}
		}
		var got string
		if err := json.Unmarshal(out.Bytes(), &got); err != nil || got != string([]rune(s)) || bytes.ContainsFunc(out.Bytes(), active) {
			t.Errorf("JSON written a byte at a time became %q: %v", out.Bytes(), err)
		}
	})
}
