package gateway

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"

	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/gateway/internal/httpapi"
)

// ServeConsole serves the console and the JSON API of a data folder on ln until
// ctx ends, whether or not a gateway runs there. It first calls ready with the
// console's URL, whose token is good for this call alone.
func ServeConsole(ctx context.Context, dir string, ln net.Listener, ready func(url string)) error {
	defer ln.Close()
	_, closer, err := Connect(dir)
	if err != nil {
		return err
	}
	closer.Close()

	transport := controlTransport(dir)
	defer transport.CloseIdleConnections()
	running := &httputil.ReverseProxy{
		Transport: transport, ErrorHandler: unavailable, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "outlatch" },
	}
	// The folder is looked at for each request: a gateway may stop or start in it.
	folder := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if Running(dir) {
			running.ServeHTTP(w, r)
			return
		}
		finished, closer, err := openFinished(dir)
		if err != nil {
			unavailable(w, r, err)
			return
		}
		defer closer.Close()
		finished.ServeHTTP(w, r)
	})

	token := rand.Text()
	server := &http.Server{Handler: httpapi.Admin(folder, token, nil), ReadHeaderTimeout: headerTimeout, IdleTimeout: apiIdleTime}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	ready("http://" + reachableAt(ln) + "/#token=" + token)
	if err := server.Serve(ln); ctx.Err() == nil {
		return err
	}
	return nil
}

func unavailable(w http.ResponseWriter, _ *http.Request, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusServiceUnavailable)
	_ = json.NewEncoder(w).Encode(api.Error{Status: http.StatusServiceUnavailable, Message: err.Error()})
}
