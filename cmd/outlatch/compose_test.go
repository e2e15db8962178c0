//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/.ci/testenv"
	"github.com/outlatch/outlatch/cmd/internal/lab"
)

// composeBuildImage builds the image "outlatch" as a user would, trusting the lab's origins.
func composeBuildImage(t *testing.T, l *lab.Lab) {
	l.Host.WithEnv("OUTLATCH_BINARY="+l.Binary(), "OUTLATCH_ROOTS="+l.CA.File).Must(filepath.Join(testenv.ModuleRoot(t), "containers/gateway/build.sh"))
}

func composeUp(t *testing.T, l *lab.Lab, file string, env ...string) *lab.Namespace {
	testenv.Tool(t, "docker-compose")
	composeBuildImage(t, l)
	n := l.Host.WithEnv(append(env, "COMPOSE_HTTP_TIMEOUT=300", "COMPOSE_FILE="+filepath.Join(testenv.ModuleRoot(t), "deploy/compose", file))...)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(n.Run("docker-compose", "logs", "--tail", "30"))
		}
	})
	n.Must("docker-compose", "up", "--detach")
	return n
}

// composeExec spares the second that docker-compose takes to start.
func composeExec(n *lab.Namespace, service string, args ...string) lab.Result {
	return n.Run("sh", append([]string{"-c", `exec docker exec $(docker ps -qf label=com.docker.compose.service=$0) "$@"`, service}, args...)...)
}

func TestScanComposeFileConfinesTheWorkload(t *testing.T) {
	l, engine := containerLab(t)
	l.Machine("ok.test").Web(lab.Text("ok"))
	l.Machine("target.test").TCP(22, lab.Banner("ssh"))
	canary := l.Canary("no.test")
	containerServeOnHost(t, l, ":8000", lab.Text("host"))
	n := composeUp(t, l, "scan.yaml", "SCAN_IMAGE=tools", "OUTLATCH_ALLOW=ok.test", "OUTLATCH_TARGETS=target.test")
	scan := func(script string) lab.Result { return composeExec(n, "scan", "sh", "-c", script) }
	const allowed = "curl -sS https://ok.test && nc target.test 22 && ping -qc1 target.test >/dev/null"
	refused := func() {
		t.Helper()
		for _, host := range []string{"no.test", canary.Addr4.String(), fmt.Sprintf("[%s]:81", canary.Addr6), containerBridge + ":8000", "gateway"} {
			if r := scan("curl -fsSg --max-time 60 http://" + host); r.Code == 0 {
				t.Errorf("%s was reached: %v", host, r)
			}
		}
		canary.AssertSilent()
	}
	containerWant(t, scan(allowed), 0, "okssh", "")
	refused()
	containerWant(t, scan("grep -rl 'PRIVATE KEY' /etc/outlatch /run; . /etc/outlatch/env.sh; cat $PIP_CERT | grep -c BEGIN"), 0, "2\n", "")

	n.Must("docker-compose", "kill", "gateway")
	l.Eventually("the link to go", func() bool { return scan("ls /sys/class/net/eth0").Code != 0 })
	refused()
	n.Must("docker-compose", "start", "gateway")
	l.Eventually("a new link", func() bool { return scan(allowed).Stdout == "okssh" })
	refused()
	if r := composeExec(n, "gateway", "outlatch", "traffic", "list"); !strings.Contains(r.Stdout, "ok.test") || !strings.Contains(r.Stdout, "no.test") {
		t.Errorf("the records: %v", r)
	}
	n.Must("docker-compose", "down", "--volumes")
	if left := engine.Objects(); !slices.Equal(left, containerNetworks) {
		t.Errorf("left on the engine: %v", left)
	}

	// The same image serves `run --gateway-image`, and a link refuses to pretend.
	containerWant(t, containerRun(l.Host, "tools", "--gateway-image", "outlatch", "--allow", "ok.test", "--", "curl", "-sS", "https://ok.test"), 0, "ok", "")
	containerWant(t, l.Host.Run("docker", "run", "--rm", "outlatch", "container", "link", "--trust-dir", "/tmp"), 1, "", "network_mode: none")
}

func TestPrometheusComposeFileScrapesTheGateway(t *testing.T) {
	testenv.Tool(t, "prometheus")
	l, engine := containerLab(t)
	l.Machine("ok.test").Web(lab.Text("ok"))
	engine.Import("prometheus", lab.Image{Programs: []string{"prometheus"}, Instructions: []string{`ENTRYPOINT ["/bin/prometheus"]`}})
	n := composeUp(t, l, "prometheus.yaml", "PROMETHEUS_IMAGE=prometheus", "OUTLATCH_ALLOW=ok.test")
	l.Eventually("the published proxy", func() bool {
		return n.Run("curl", "-s", "--proxy", "127.0.0.1:48080", "http://ok.test").Stdout == "ok"
	})
	l.Eventually("Prometheus to have counted the request", func() bool {
		return strings.Contains(n.Run("curl", "-s", "http://127.0.0.1:9090/api/v1/query", "--data-urlencode", `query=outlatch_requests_total{verdict="allowed"} > 0`).Stdout, `"value"`)
	})
}
