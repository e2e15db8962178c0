package digest

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func numbered(n int, special map[int]string) string {
	var b strings.Builder
	for i := 1; i <= n; i++ {
		line, ok := special[i]
		if !ok {
			line = fmt.Sprintf("step %d", i)
		}
		b.WriteString(line + "\n")
	}
	return b.String()
}

func TestDigestShowsTheLinesThatSignalErrors(t *testing.T) {
	d := Of(numbered(5000, map[int]string{
		1200: "ValueError: bad literal",
		2500: "12 passed, 0 failed, no errors",
		3100: "0 errors, but the link failed",
		4000: strings.Repeat("x", 9000) + " connection refused " + strings.Repeat("y", 9000),
	}))
	for _, want := range []string{"1: step 1\n", "[1196 lines left out]\n1200: ValueError: bad literal\n", "3100: 0 errors", "connection refused", "5000: step 5000\n"} {
		if !strings.Contains(d.Excerpt, want) {
			t.Errorf("the excerpt lacks %q:\n%s", want, d.Excerpt)
		}
	}
	if d.TotalLines != 5000 || d.ErrorLines != 3 {
		t.Errorf("counted %d lines and %d errors, want 5000 and 3", d.TotalLines, d.ErrorLines)
	}
}

func TestDigestWithoutErrorsShowsHeadAndTail(t *testing.T) {
	d := Of(numbered(5000, nil))
	if want := "15: step 15\n[4970 lines left out]\n4986: step 4986\n"; !strings.Contains(d.Excerpt, want) {
		t.Errorf("the excerpt lacks %q:\n%s", want, d.Excerpt)
	}
}

func TestDigestOfNothingButErrorsIsSmall(t *testing.T) {
	d := Of(strings.Repeat("error "+strings.Repeat("é", 300)+"\n", 500))
	if len(d.Excerpt) >= Threshold || !utf8.ValidString(d.Excerpt) || d.ErrorLines != 500 {
		t.Errorf("%d bytes for %d error lines, valid UTF-8: %t", len(d.Excerpt), d.ErrorLines, utf8.ValidString(d.Excerpt))
	}
}

func TestPagesJoinToTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var text string
		for range rapid.IntRange(0, 6).Draw(t, "runs") {
			unit := rapid.SampledFrom([]string{"a", "é", "世界", "line\n", "\n", "\r\n"}).Draw(t, "unit")
			text += strings.Repeat(unit, rapid.IntRange(1, 9000).Draw(t, "count"))
		}
		var joined string
		for n, more := 1, true; more; n++ {
			p, err := Read(text, n)
			if err != nil || len(p.Content) > pageBytes || !utf8.ValidString(p.Content) || p.FirstLine != strings.Count(joined, "\n")+1 {
				t.Fatalf("page %d: %d bytes from line %d, %v", n, len(p.Content), p.FirstLine, err)
			}
			joined, more = joined+p.Content, p.HasMore
		}
		if joined != text {
			t.Fatal("the pages do not join to the text")
		}
	})
}

func TestSearchFindsEveryStretchOfALongLine(t *testing.T) {
	pad := strings.Repeat(".", 5000)
	p, err := Search("first\n"+pad+"key=1"+pad+"key=2"+pad, `key=\d`, 1)
	if err != nil || *p.Matches != 2 || strings.Count(p.Content, "2: [") != 2 || !strings.Contains(p.Content, "key=2") {
		t.Errorf("got %+v, %v", p, err)
	}
	if _, err := Search("x", "(?<=a)b", 1); err == nil {
		t.Error("a bad pattern was accepted")
	}
	if _, err := Search("x", "x", 2); err == nil {
		t.Error("a page past the end was accepted")
	}
}
