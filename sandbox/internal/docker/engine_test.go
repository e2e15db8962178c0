package docker

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/docker/docker/pkg/stdcopy"
)

// The real engine is tested under cmd/outlatch. These fakes are the engines
// that cannot be had there: older, newer, slow and failing ones.
func fakeEngine(t *testing.T, oldest, newest string, routes map[string]http.HandlerFunc) string {
	mux := http.NewServeMux()
	mux.HandleFunc("/_ping", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", newest) })
	mux.HandleFunc("/version", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"Version":"99.0","ApiVersion":%q,"MinAPIVersion":%q,"Os":"linux","Arch":"arm64"}`, newest, oldest)
	})
	for pattern, h := range routes {
		mux.HandleFunc(pattern, h)
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	host := "tcp://" + server.Listener.Addr().String()
	t.Setenv("DOCKER_HOST", host)
	for _, name := range []string{"DOCKER_API_VERSION", "DOCKER_CERT_PATH", "DOCKER_CONTEXT"} {
		t.Setenv(name, "")
	}
	return host
}

func fakeContainer(t *testing.T, routes map[string]http.HandlerFunc) *Container {
	fakeEngine(t, "1.24", "1.44", routes)
	e, err := Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return &Container{ID: "c", engine: e}
}

func TestVersionIsNegotiatedOrBothAreNamed(t *testing.T) {
	for _, c := range []struct {
		oldest, newest, pinned string
		want                   string
		problem                []string
	}{
		{oldest: "1.12", newest: "1.41", want: "1.41"},
		{oldest: "1.44", newest: "1.52", want: "1.51"},
		{oldest: "1.12", newest: "1.39", problem: []string{"1.39", "1.41", "upgrade Docker"}},
		{oldest: "1.60", newest: "1.70", problem: []string{"1.60", "1.51", "upgrade outlatch"}},
		{oldest: "1.44", newest: "1.52", pinned: "1.41", problem: []string{"1.44", "1.41", "unset DOCKER_API_VERSION"}},
	} {
		fakeEngine(t, c.oldest, c.newest, nil)
		t.Setenv("DOCKER_API_VERSION", c.pinned)
		e, err := Connect(t.Context())
		if err == nil {
			if got := e.api.ClientVersion(); got != c.want {
				t.Errorf("%+v: agreed on %s", c, got)
			}
			e.Close()
		} else if c.want != "" || slices.ContainsFunc(c.problem, func(s string) bool { return !strings.Contains(err.Error(), s) }) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestEngineIsFoundThroughTheCurrentContext(t *testing.T) {
	host, dir := fakeEngine(t, "1.24", "1.44", nil), t.TempDir()
	t.Setenv("DOCKER_HOST", "")
	t.Setenv("DOCKER_CONFIG", dir)
	meta := filepath.Join(dir, "contexts", "meta", fmt.Sprintf("%x", sha256.Sum256([]byte("colima"))))
	if err := errors.Join(os.MkdirAll(meta, 0o755),
		os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"currentContext":"colima"}`), 0o644),
		os.WriteFile(filepath.Join(meta, "meta.json"), []byte(`{"Endpoints":{"docker":{"Host":"`+host+`"}}}`), 0o644),
	); err != nil {
		t.Fatal(err)
	}
	if got, err := contextHost(); got != host {
		t.Errorf("found %q, %v", got, err)
	}
	t.Setenv("DOCKER_CONTEXT", "gone")
	if _, err := contextHost(); err == nil || !strings.Contains(err.Error(), `"gone"`) {
		t.Errorf("a context that does not exist gave %v", err)
	}
}

func TestExecThatHasNotStartedHasNotSucceeded(t *testing.T) {
	states := []string{`{"Running":false,"ExitCode":null}`, `{"Running":true,"ExitCode":null}`, `{"Running":false,"ExitCode":7}`}
	var asked atomic.Int32
	c := fakeContainer(t, map[string]http.HandlerFunc{
		"POST /v1.44/containers/c/exec": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"Id":"x"}`) },
		"POST /v1.44/exec/x/start": func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 UPGRADED\r\n\r\n")
			fmt.Fprint(stdcopy.NewStdWriter(conn, stdcopy.Stdout), "out")
			fmt.Fprint(stdcopy.NewStdWriter(conn, stdcopy.Stderr), "err")
		},
		"GET /v1.44/exec/x/json": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, states[asked.Add(1)-1]) },
	})
	x, err := c.Exec(t.Context(), ExecConfig{Args: []string{"true"}})
	if err != nil {
		t.Fatal(err)
	}
	defer x.Close()
	var stdout, stderr strings.Builder
	if err := x.Drain(&stdout, &stderr); err != nil || stdout.String() != "out" || stderr.String() != "err" {
		t.Errorf("output %q and %q, %v", &stdout, &stderr, err)
	}
	if status, err := x.Wait(t.Context()); status != 7 || err != nil {
		t.Errorf("status %d, %v", status, err)
	}
}

func TestCopyIsWholeOrFails(t *testing.T) {
	const size = 32 << 20 // more than the sockets' buffers hold
	whole := func(w io.Writer) error {
		archive := tar.NewWriter(w)
		if err := archive.WriteHeader(&tar.Header{Name: "f", Size: size}); err != nil {
			return err
		}
		if _, err := archive.Write(make([]byte, size)); err != nil {
			return err
		}
		return archive.Close()
	}
	unreadable := errors.New("unreadable")
	answer := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(status)
		}
	}
	hangUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	hasty := func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }
	for name, test := range map[string]struct {
		engine  []http.HandlerFunc // the last one repeats
		write   func(io.Writer) error
		retries int
		ok      bool
	}{
		"passing failures":       {[]http.HandlerFunc{hangUp, answer(500), answer(200)}, whole, 2, true},
		"success before the end": {[]http.HandlerFunc{hasty, answer(200)}, whole, 1, true},
		"lasting failure":        {[]http.HandlerFunc{answer(500)}, whole, copyAttempts - 1, false},
		"container gone":         {[]http.HandlerFunc{answer(404)}, whole, 0, false},
		"our own failure":        {[]http.HandlerFunc{answer(200)}, func(io.Writer) error { return unreadable }, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int32
			c := fakeContainer(t, map[string]http.HandlerFunc{"PUT /v1.44/containers/c/archive": func(w http.ResponseWriter, r *http.Request) {
				test.engine[min(int(requests.Add(1)), len(test.engine))-1](w, r)
			}})
			retries := 0
			if err := c.CopyIn(t.Context(), test.write, func(error) { retries++ }); (err == nil) != test.ok || retries != test.retries {
				t.Errorf("after %d retries: %v", retries, err)
			}
		})
	}
}

func TestCopyToAStalledEngineCanBeInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	defer close(release)
	c := fakeContainer(t, map[string]http.HandlerFunc{"PUT /v1.44/containers/c/archive": func(http.ResponseWriter, *http.Request) {
		cancel()
		<-release
	}})
	err := c.CopyIn(ctx, func(w io.Writer) error {
		_, err := w.Write(make([]byte, 32<<20))
		return err
	}, func(error) {})
	if !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestPullReportsProgressAndALateFailure(t *testing.T) {
	c := fakeContainer(t, map[string]http.HandlerFunc{"POST /v1.44/images/create": func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"status":"Pulling fs layer","id":"a"}
			{"status":"Downloading","id":"a","progressDetail":{"current":1,"total":10}}
			{"status":"Downloading","id":"b","progressDetail":{"current":2,"total":20}}
			{"status":"Download complete","id":"a","progressDetail":{}}
			{"errorDetail":{"message":"no space left"},"error":"no space left"}`)
	}})
	var seen []string
	err := c.engine.Pull(t.Context(), "x", func(done, total int64) { seen = append(seen, fmt.Sprint(done, "/", total)) })
	if err == nil || err.Error() != "no space left" || !slices.Equal(seen, []string{"1/10", "3/30", "12/30"}) {
		t.Errorf("saw %v, then %v", seen, err)
	}
}
