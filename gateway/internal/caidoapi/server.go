// Package caidoapi serves the part of Caido's GraphQL API that Strix uses, from
// the gateway's own records.
//
// Its callers are the workloads themselves. Each sees only its own traffic, and
// the package is given no means to change the egress policy.
package caidoapi

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/graph-gophers/graphql-go"
	"github.com/outlatch/outlatch/gateway/internal/control"
)

// apiVersion makes newer clients choose the documents that Strix's own client uses.
const apiVersion = "0.56.0"

const (
	maxDocument      = 64 << 10
	maxDepth         = 12
	maxSelections    = 2000
	maxBody          = 32 << 20 // a replay's bytes, as base64
	maxExecuting     = 4        // operations at once for one client; the rest wait
	operationTimeout = 2 * time.Minute
)

//go:embed schema.graphql
var schemaText string

// Config configures a [Server].
type Config struct {
	// Traffic returns a client's view of the records, or nil if there is no such client.
	Traffic func(client string) *control.Traffic
	// Guest returns the client that a request may log in as.
	Guest func(*http.Request) (client string, ok bool)
	// Key signs tokens, which last as long as it does.
	Key []byte
	// Hosts are the names that the server answers to, besides localhost and addresses.
	Hosts  []string
	Logger *slog.Logger
}

// A Server is the handler for requests addressed to the proxy port itself.
type Server struct {
	cfg       Config
	schema    *graphql.Schema
	allowance allowance // of each operation

	// Replays and WebSockets outlive their requests, but not life.
	life context.Context
	end  context.CancelFunc
	wg   sync.WaitGroup

	mu         sync.Mutex
	workspaces map[string]*workspace
}

// New returns a server. Call [Server.Close] when it no longer gets requests.
func New(cfg Config) *Server {
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	s := &Server{cfg: cfg, allowance: allowance{maxReads: 5000, maxAnswer: 128 << 20}, workspaces: map[string]*workspace{}}
	s.life, s.end = context.WithCancel(context.Background())
	s.schema = graphql.MustParseSchema(schemaText, &root{s},
		graphql.UseFieldResolvers(),
		graphql.MaxDepth(maxDepth),
		graphql.MaxSelections(maxSelections),
		graphql.SubscribeResolverTimeout(operationTimeout),
		graphql.RestrictIntrospection(func(context.Context) bool { return false }),
		graphql.Logger(panicLogger{cfg.Logger}),
	)
	return s
}

// Close ends the replays and WebSockets in progress and waits for them.
func (s *Server) Close() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.wg.Wait()
}

// begin registers work that Close waits for, unless it is too late. The work ends with s.wg.Done.
func (s *Server) begin() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return false
	}
	s.wg.Add(1)
	return true
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := s.checkNames(r); err != nil {
		http.Error(w, "outlatch: "+err.Error(), http.StatusForbidden)
		return
	}
	switch r.Method + " " + strings.TrimSuffix(r.URL.Path, "/") {
	case "GET /health":
		reply(w, http.StatusOK, map[string]any{"name": "outlatch", "version": apiVersion, "ready": true})
	case "GET /graphql", "GET ":
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, "This is outlatch, standing in for Caido's API. POST GraphQL to /graphql.\nIt has no Caido interface: run `outlatch console` to see the traffic.\n")
	case "POST /graphql":
		s.serveOperation(w, r)
	case "GET /ws/graphql":
		s.serveSocket(w, r)
	default:
		http.Error(w, "outlatch: the Caido stand-in serves GET /health, POST /graphql and /ws/graphql", http.StatusNotFound)
	}
}

// checkNames keeps web pages out, whether they come by DNS rebinding or from
// another origin. Ports are ignored, because the port may be a published one.
func (s *Server) checkNames(r *http.Request) error {
	known := func(name string) bool {
		same := func(h string) bool { return strings.EqualFold(h, strings.TrimSuffix(name, ".")) }
		return same("localhost") || slices.ContainsFunc(s.cfg.Hosts, same)
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	if _, err := netip.ParseAddr(host); err != nil && !known(host) {
		return fmt.Errorf("the Caido stand-in does not answer to the name %q; add it with --caido-api-host", host)
	}
	for _, origin := range r.Header.Values("Origin") {
		u, err := url.Parse(origin)
		if err != nil || u.Hostname() == "" {
			return fmt.Errorf("the origin %q is refused", origin)
		}
		addr, _ := netip.ParseAddr(u.Hostname())
		if u.Hostname() != host && !known(u.Hostname()) && !addr.IsLoopback() {
			return fmt.Errorf("the origin %q is refused", origin)
		}
	}
	return nil
}

func (s *Server) serveOperation(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), operationTimeout)
	defer cancel()
	c := s.newCall(r, r.Header.Get("Authorization"))
	limit := int64(maxDocument)
	if c.workspace != nil {
		limit = maxBody
		select {
		case c.executing <- struct{}{}:
			defer func() { <-c.executing }()
		case <-ctx.Done():
			reply(w, http.StatusServiceUnavailable, failure("too many operations at once"))
			return
		}
	}
	// A peer that stops reading or writing must give its turn back.
	deadline := time.Now().Add(2 * operationTimeout)
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(deadline)
	_ = conn.SetWriteDeadline(deadline)

	var op operation
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, limit)).Decode(&op)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		reply(w, http.StatusRequestEntityTooLarge, failure(fmt.Sprintf("the request is over %d KiB", limit>>10)))
		return
	}
	if err != nil {
		reply(w, http.StatusBadRequest, failure(`send JSON with "query" and "variables": `+err.Error()))
		return
	}
	reply(w, http.StatusOK, s.execute(ctx, c, op))
}

func reply(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v)
}

type panicLogger struct{ *slog.Logger }

func (l panicLogger) LogPanic(_ context.Context, value any) {
	l.Error("the Caido stand-in failed on an operation", "panic", value)
}
