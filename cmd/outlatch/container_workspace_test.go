//go:build linux

package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outlatch/outlatch/.ci/testenv"
	"github.com/outlatch/outlatch/cmd/internal/lab"
)

// containerSlowEngine returns a DOCKER_HOST that delays each connection and
// each read, as a virtual machine does. When cut says so, after so many bytes
// towards the engine, it drops the connection.
func containerSlowEngine(t *testing.T, l *lab.Lab, engine *lab.Docker, cut func(sent int) bool) string {
	ln, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(l.TempDir(), "slow.sock")})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	pump := func(to, from *net.UnixConn, cut func(int) bool) {
		defer to.CloseWrite() //nolint:errcheck // The peer may be gone.
		for sent, buf := 0, make([]byte, 256<<10); ; {
			n, err := from.Read(buf)
			time.Sleep(3 * time.Millisecond)
			if sent += n; cut(sent) {
				from.Close()
				to.Close()
			}
			if _, failed := to.Write(buf[:n]); failed != nil || err != nil {
				return
			}
		}
	}
	go func() {
		for {
			client, err := ln.AcceptUnix()
			if err != nil {
				return
			}
			go func() {
				defer client.Close()
				time.Sleep(50 * time.Millisecond)
				server, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: engine.Socket})
				if err != nil {
					return
				}
				defer server.Close()
				var both sync.WaitGroup
				both.Go(func() { pump(server, client, cut) })
				pump(client, server, func(int) bool { return false })
				both.Wait()
			}()
		}
	}()
	return "DOCKER_HOST=unix://" + ln.Addr().String()
}

func TestLargeWorkspaceArrivesCompleteEveryTime(t *testing.T) {
	l, engine := containerLab(t)
	dir := l.TempDir()
	for i := range 50_000 {
		name := filepath.Join(dir, fmt.Sprintf("d%d/e%d/f%d", i%20, i%500, i))
		if i < 500 {
			l.WriteFile(name, "")
		}
		if err := os.WriteFile(name, fmt.Appendln(nil, i), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	// grep prints each name with its content.
	const sum = "busybox grep -r . d* | busybox sort >$0; wc -l <$0; md5sum <$0"
	want := l.Host.Must("env", "--chdir", dir, "sh", "-c", sum, filepath.Join(l.Work, "list"))
	if !strings.HasPrefix(want, "50000\n") {
		t.Fatal(want)
	}
	slow := l.Host.WithEnv(containerSlowEngine(t, l, engine, func(int) bool { return false }))
	for i := range 10 {
		p := []*lab.Namespace{l.Host, slow}[i%2].Start("outlatch", "run", "--image", "tools", "--workspace", dir, "--", "sh", "-c", sum, "/tmp/list")
		containerWant(t, p.WaitFor(5*lab.Patience), 0, want, "")
	}
}

func TestWorkloadNeverStartsOnAPartialCopy(t *testing.T) {
	l, engine := containerLab(t)
	l.WriteFile("big", strings.Repeat("x", 16<<20))
	run := []string{"tools", "--workspace", ".", "--", "wc", "-c", "big"}
	const whole = "16777216 big\n"
	// The first run also imports the gateway's image, which is not what is cut below.
	containerWant(t, containerRun(l.Host, run...), 0, whole, "")

	var cuts atomic.Int32
	flaky := l.Host.WithEnv(containerSlowEngine(t, l, engine, func(sent int) bool { return sent > 8<<20 && cuts.Add(-1) >= 0 }))
	cuts.Store(2)
	containerWant(t, containerRun(flaky, run...), 0, whole, "tried again")
	cuts.Store(1 << 30)
	containerWant(t, containerRun(flaky, run...), 125, "", "gave up after 4 attempts")

	if err := os.Chmod(filepath.Join(l.Work, "big"), 0o600); err != nil {
		t.Fatal(err)
	}
	containerWant(t, containerRun(l.Host.AsNobody(), run...), 125, "", ".outlatchignore")
	if left := engine.Objects(); !slices.Equal(left, containerNetworks) {
		t.Errorf("left on the engine: %v", left)
	}
}

func TestWorkspaceKeepsItsShapeAndNotTheGatewaysFiles(t *testing.T) {
	testenv.Tool(t, "git")
	l, _ := containerLab(t)
	l.Machine("ok.test").Web(lab.Text("ok"))
	l.Host.Must("sh", "-ec", `
		mkdir -p src/empty; cd src
		echo x >run; chmod 751 run; ln run hard; ln -s ../nowhere link; touch -d @1000000000 run
		for name in 'a b' "$(printf 'new\nline')" -rf 'ü*' "$(printf 'latin\351')" .wh.x "$(printf %0200d 0)"; do echo "$name" >"./$name"; done
		cd ..; echo '*.log' >.outlatchignore; touch a.log untracked; git init -q; git add src/run`)
	const describe = `cd src; busybox find . ! -type d -exec busybox stat -c '%n %a %h %Y %s' {} + | busybox sort | md5sum; readlink link; ls -d empty`
	containerWant(t, containerRun(l.Host, "tools", "--workspace", ".", "--data", "records", "--user", "app", "--", "sh", "-c",
		"pwd; ls; find . ! -user 1000 -o ! -group 1001; touch new; "+describe), 0, "/workspace\nsrc\nuntracked\n"+l.Host.Must("sh", "-c", describe), "")
	containerWant(t, containerRun(l.Host, "tools", "--workspace", ".", "--tracked", "--", "find", "."), 0, ".\n./src\n./src/run\n", "")
	containerWant(t, containerRun(l.Host, "tools", "--workspace", "absent", "--", "true"), 125, "", "absent")

	config := l.WriteFile("outlatch.toml", "[egress]\n")
	sb := l.Host.Sandbox("--image", "tools", "--bind", "--config", config, "--data", filepath.Join(l.Work, "records"))
	sb.Must("egress", "add", "ok.test")
	containerWant(t, sb.Sh("echo made >result; ls records; echo >>outlatch.toml || rm outlatch.toml || curl -sS https://ok.test"), 0, "ok", "")
	containerWant(t, l.Host.Run("sh", "-c", "cat result; grep -c ok.test outlatch.toml"), 0, "made\n1\n", "")
	// As an editor saves.
	l.Host.Must("sh", "-c", "echo '[egress]' >new.toml; mv new.toml outlatch.toml")
	sb.Must("egress", "reload")
	if r := sb.Sh("curl -fsS https://ok.test"); r.Code == 0 {
		t.Errorf("the reload missed the new file: %v", r)
	}
}

func TestMountedWorkspaceCannotSwapTheConfig(t *testing.T) {
	l, _ := containerLab(t)
	l.Host.Must("sh", "-ec", "mkdir -p etc/scan; echo '[egress]' >etc/scan/policy.toml; ln -s etc/scan/policy.toml link.toml")
	containerWant(t, containerRun(l.Host, "tools", "--bind", "--config", "etc/scan/policy.toml", "--data", "etc/records", "--", "sh", "-c",
		"mv etc/scan etc/old || mv etc old || { touch etc/scan/new && ls etc/records etc/scan; }"), 0, "etc/records:\n\netc/scan:\nnew\npolicy.toml\n", "")
	containerWant(t, containerRun(l.Host, "tools", "--bind", "--config", "link.toml", "--", "true"), 125, "", "real path")
}
