package sandbox

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/.ci/testenv"
)

func TestImageUser(t *testing.T) {
	const passwd, groups = "root:x:0:0::/root:/bin/sh\nbroken\napp:x:1000:1001::/home/app:/bin/sh\n", "staff:x:50:\n"
	for spec, want := range map[string]string{
		"": "0:0", "app": "1000:1001", "1000": "1000:1001", "app:staff": "1000:50", "7": "7:0", "7:8": "7:8", ":staff": "0:50",
		"bob": `no user "bob"`, "app:wheel": `no group "wheel"`,
	} {
		uid, gid, err := imageUser(spec, passwd, groups)
		if got := fmt.Sprint(uid, ":", gid); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %s, %v; want %s", spec, got, err, want)
		}
	}
}

func TestProfileIsPOSIXAndYields(t *testing.T) {
	const odd = "it's $HOME `x` \\ \"\n"
	cmd := exec.Command(testenv.Tool(t, "sh"), "-euc", string(profile([]string{"A=" + odd, "B=ours"}))+`exec sh -c 'printf %s "$A$B"'`)
	cmd.Env = []string{"PATH=/usr/bin:/bin", "B=theirs"}
	if out, err := cmd.CombinedOutput(); string(out) != odd+"theirs" {
		t.Errorf("%q, %v", out, err)
	}
}

func TestGreetingIsFoundWhereverTheStreamIsCut(t *testing.T) {
	const stream = "typed" + pidMark + "42\r\n" + pidMark + "7\nrest"
	for cut := range len(stream) {
		var out strings.Builder
		g := &greeting{rest: &out, done: make(chan struct{})}
		fmt.Fprint(g, stream[:cut])
		fmt.Fprint(g, stream[cut:])
		if g.pid != 42 || out.String() != "typed"+pidMark+"7\nrest" {
			t.Errorf("cut at %d: pid %d, output %q", cut, g.pid, &out)
		}
	}
}
