package httpapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/gateway/api"
)

func inProcessClient(h http.HandlerFunc) *api.Client {
	return api.NewClient("http://gateway", "", InProcess(h))
}

func TestInProcessStreamsAndWaitsForItsHandler(t *testing.T) {
	returned := false
	c := inProcessClient(func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = io.WriteString(w, "event: record\ndata: {\"id\":7}\n\n")
		}
		returned = true
	})
	for r, err := range c.Watch(t.Context(), api.Watch{}) {
		if r.ID != 7 || err != nil {
			t.Fatal(r, err)
		}
		break
	}
	if !returned {
		t.Error("the handler outlived its caller")
	}
}

func TestCutRepliesAreErrors(t *testing.T) {
	for name, end := range map[string]func(cancel func()){
		"aborted":   func(func()) { panic(http.ErrAbortHandler) },
		"panicking": func(func()) { panic("fault") },
		"cancelled": func(cancel func()) { cancel() },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		c := inProcessClient(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "{}\n")
			end(cancel)
		})
		if err := c.Export(ctx, io.Discard, api.Export{Format: "jsonl"}); err == nil {
			t.Errorf("a %s export looked whole", name)
		}
		cancel()
	}

	var last error
	for _, last = range inProcessClient(func(http.ResponseWriter, *http.Request) {}).Watch(t.Context(), api.Watch{}) {
	}
	if !errors.Is(last, io.EOF) {
		t.Errorf("a stream with no end event gave %v", last)
	}
}

func TestAdminKnowsListedNamesAndNoEmptyToken(t *testing.T) {
	for token, want := range map[string]int{"secret": http.StatusNotFound, "": http.StatusUnauthorized} {
		req := httptest.NewRequest(http.MethodGet, "https://gateway.test.:9480/api/v1/egress", strings.NewReader(""))
		req.Header.Set("Authorization", "Bearer "+token)
		w := httptest.NewRecorder()
		Admin(http.NotFoundHandler(), token, []string{"Gateway.test"}).ServeHTTP(w, req)
		if w.Code != want {
			t.Errorf("with the token %q: %d, want %d", token, w.Code, want)
		}
	}
}
