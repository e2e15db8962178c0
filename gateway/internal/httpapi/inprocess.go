package httpapi

import (
	"context"
	"fmt"
	"io"
	"net/http"
)

// InProcess returns a transport that calls h with no socket. Replies stream,
// and closing a reply's body waits for h to return.
func InProcess(h http.Handler) http.RoundTripper { return inProcess{h} }

type inProcess struct{ handler http.Handler }

func (t inProcess) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	served := req.Clone(ctx)
	if served.Body == nil {
		served.Body = http.NoBody
	}
	pr, pw := io.Pipe()
	w := &pipeWriter{PipeWriter: pw, header: http.Header{}, head: make(chan *http.Response, 1)}
	done := make(chan struct{})
	// A handler blocked in Write would never see its context end.
	stop := context.AfterFunc(ctx, func() { pw.CloseWithError(ctx.Err()) })
	go func() {
		defer close(done)
		defer served.Body.Close()
		defer func() {
			stop()
			err := ctx.Err()
			if v := recover(); v == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
				err = io.ErrUnexpectedEOF
			} else if v != nil {
				w.WriteHeader(http.StatusInternalServerError)
				err = fmt.Errorf("serving %s: %v", req.URL.Path, v)
			}
			w.Flush()
			pw.CloseWithError(err)
		}()
		t.handler.ServeHTTP(w, served)
	}()

	resp := <-w.head
	resp.Request = req
	resp.Body = &pipeBody{PipeReader: pr, cancel: cancel, done: done}
	if err := ctx.Err(); err != nil {
		resp.Body.Close()
		return nil, err
	}
	return resp, nil
}

type pipeWriter struct {
	*io.PipeWriter
	header http.Header
	head   chan *http.Response
	sent   bool
}

func (w *pipeWriter) Header() http.Header { return w.header }

func (w *pipeWriter) WriteHeader(status int) {
	if w.sent {
		return
	}
	w.sent = true
	w.head <- &http.Response{
		StatusCode: status, Status: fmt.Sprintf("%d %s", status, http.StatusText(status)),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: w.header.Clone(), ContentLength: -1,
	}
}

func (w *pipeWriter) Flush() { w.WriteHeader(http.StatusOK) }

// Write drops what a caller that has gone will not read, as a socket's buffer
// would: huma panics on a failed write.
func (w *pipeWriter) Write(p []byte) (int, error) {
	w.Flush()
	_, _ = w.PipeWriter.Write(p)
	return len(p), nil
}

type pipeBody struct {
	*io.PipeReader
	cancel context.CancelFunc
	done   <-chan struct{}
}

func (b *pipeBody) Close() error {
	b.cancel()
	b.PipeReader.Close()
	<-b.done
	return nil
}
