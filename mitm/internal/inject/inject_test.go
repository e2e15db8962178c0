package inject

import (
	"bytes"
	"encoding/base64"
	"net/url"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/mitm/internal/http1"
)

var key = Secret{Placeholder: "PH", Value: "abab/abac+d&0123456789"}

func TestInto(t *testing.T) {
	basic := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	text := "GET /PH HTTP/1.1\r\nHost: PH.test\r\nPH:a PH  PH \r\nauthorization: basic  " + basic("PH:x") + "\r\n\r\n"
	want := "GET /PH HTTP/1.1\r\nHost: PH.test\r\nPH:a V  V \r\nauthorization: basic  " + basic("V:x") + "\r\n\r\n"
	head, _ := http1.ParseRequest(text)
	if got := (Secret{"PH", "V"}).Into(head).Text; got != want {
		t.Errorf("got %q", got)
	}
	if got := (Secret{"PH", "a\r\nHost: b"}).Into(head).Text; strings.Contains(got, "Host: b") {
		t.Errorf("a value began a field: %q", got)
	}
}

func TestMaskCoversTheUsualEncodings(t *testing.T) {
	mask := NewMask(key)
	echoes := []string{key.Value, url.QueryEscape(key.Value), `abab\/abac+d\u00260123456789`, "abab/abac+d&amp;0123456789"}
	for _, user := range []string{"", "u", "u:"} {
		echoes = append(echoes, base64.StdEncoding.EncodeToString([]byte(user+key.Value+"!")))
	}
	for _, echo := range echoes {
		if got := mask.Text(echo); len(got) != len(echo) || strings.Count(got, "*") < len(key.Value) {
			t.Errorf("%q became %q", echo, got)
		}
	}
	if got := NewMask(Secret{"fake", "real"}).Text("a real one"); got != "a fake one" {
		t.Errorf("got %q", got)
	}
}

// FuzzStream holds that however a stream is cut, no secret comes out, nothing is
// lost, and a stream with no secret is unchanged.
func FuzzStream(f *testing.F) {
	f.Add("abab", "aba", []byte{1}, true)
	f.Add("x", "abab/ab", []byte{5, 0, 30}, false)
	f.Add("abab/", "", []byte{3, 4}, true)
	mask := NewMask(key)
	f.Fuzz(func(t *testing.T, before, after string, cuts []byte, present bool) {
		in := []byte(before + after)
		if present {
			in = []byte(before + key.Value + after)
		}
		s := Stream{Mask: mask}
		var out []byte
		for rest, i := in, 0; ; i++ {
			n := len(rest)
			if i < len(cuts) {
				n = min(n, int(cuts[i]))
			}
			out = append(out, s.Next(rest[:n], i >= len(cuts))...)
			if rest = rest[n:]; i >= len(cuts) {
				break
			}
		}
		whole, found := mask.Apply(in)
		if len(out) != len(in) || s.Found != found || !found && !bytes.Equal(out, in) || bytes.Contains(out, []byte(key.Value[:len(key.Value)-1])) && !bytes.Contains(whole, []byte(key.Value[:len(key.Value)-1])) {
			t.Fatalf("%q became %q", in, out)
		}
	})
}

func TestWhatIsHeldBackSaysNothingOfTheSecret(t *testing.T) {
	released := func(text string) int {
		s := Stream{Mask: NewMask(key)}
		return len(s.Next([]byte(text), false))
	}
	for n := range len(key.Value) - 1 {
		if right, wrong := released("a "+key.Value[:n+1]), released("a "+key.Value[:n]+"#"); right != wrong {
			t.Errorf("after %d letters a right guess lets out %d bytes and a wrong one %d", n, right, wrong)
		}
	}
	if event := "data: " + key.Value[:9] + "\n\n"; released(event) != len(event) {
		t.Error("a whole event was held back")
	}
}
