package mitm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outlatch/outlatch/mitm/internal/http1"
	"github.com/outlatch/outlatch/mitm/internal/http2"
)

const maxAttempts = 4

// forward sends the request and relays the response.
func (x *exchange) forward() *failure {
	for attempt := 1; ; attempt++ {
		reused, why := x.acquire(attempt > 1)
		if why == nil {
			why = x.send()
		}
		if why != nil {
			return why
		}
		sent := time.Now()
		head, more, err := x.far.readResponse()
		if err == nil {
			return x.receive(head, more, sent)
		}
		if attempt == maxAttempts || !x.mayRepeat(err, reused) {
			return x.noResponse(err)
		}
		x.release(false)
	}
}

// mayRepeat reports whether a request that got no answer can safely be sent again:
// the origin has said that it did nothing, or it closed an idle connection under
// a request that is idempotent (RFC 9110, section 9.2.2).
func (x *exchange) mayRepeat(err error, reused bool) bool {
	idempotent := slices.Contains([]string{"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"}, x.request.Method)
	silent := errors.Is(err, io.EOF) || isReset(err)
	if x.origin.h2 == nil {
		silent = silent && len(x.origin.conn.Buffered()) == 0
	}
	safe := errors.Is(err, http2.ErrUnprocessed) || reused && silent && idempotent
	if !safe || x.session.replayer != nil || x.origin.key.via == viaChain || x.failure() != nil {
		return false
	}
	x.mu.Lock()
	uploading, overflowed := x.uploading, x.overflowed
	x.mu.Unlock()
	if overflowed {
		return false
	}
	if uploading != nil {
		x.far.abort(nil)
		<-uploading
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.requestCopy.ended && !x.overflowed && !x.halfClosed.Load() && x.failed == nil
}

func (x *exchange) noResponse(err error) *failure {
	to := x.route.flow.Host.JoinPort(x.dest.port)
	switch {
	case remoteAlert(err) != "":
		// In TLS 1.3 the refusal of a client's certificate comes after the handshake.
		return x.originHandshakeFailure(err)
	case errors.Is(err, http1.ErrTooLarge):
		return &failure{code: codeLimit, cause: fmt.Errorf("the head of the response from %s is over the limit of %d bytes", to, x.proxy.cfg.Limits.HeadSize)}
	case errors.Is(err, io.EOF) && (x.origin.h2 != nil || len(x.origin.conn.Buffered()) == 0):
		return &failure{code: codeProtocol, cause: fmt.Errorf("%s closed the connection without a response", to)}
	}
	return &failure{code: codeProtocol, cause: fmt.Errorf("no valid response from %s: %w", to, err)}
}

// receive relays the interim responses, and then the final one.
func (x *exchange) receive(head *http1.Head, more bool, sent time.Time) *failure {
	x.nearConn.translate = !x.verbatim() || x.secrets != nil
	for head.Status < http.StatusOK && head.Status != http.StatusSwitchingProtocols {
		x.note("interim response " + strconv.Itoa(head.Status))
		x.moved.Add(uint64(len(head.Text)))
		x.setResponding(true)
		if err := cmp.Or(x.near.writeHead(x.maskHead(head), false), x.near.flush()); err != nil {
			return clientGone(err)
		}
		x.setResponding(false)
		var err error
		if head, more, err = x.far.readResponse(); err != nil {
			return x.noResponse(err)
		}
	}
	if why := x.vetResponse(head); why != nil {
		return why
	}

	x.response, x.farConn.Raw = head, !x.nearConn.translate
	head, content, why := x.maskResponse(head, more)
	if why != nil {
		return why
	}
	arrived := time.Now()
	x.mu.Lock()
	x.responding = true
	x.spoiled = x.spoiled || !x.requestCopy.ended
	x.responseCopy = capture{head: head, framed: x.farConn.Raw || !more, ended: !more}
	x.record.Status, x.record.Timings.Wait = head.Status, arrived.Sub(sent)
	x.mu.Unlock()
	x.moved.Add(uint64(len(head.Text)))
	x.proxy.received.Add(uint64(len(head.Text)))

	if err := x.near.writeHead(head, more); err != nil {
		return clientGone(err)
	}
	if x.switches() {
		return x.upgrade()
	}
	x.closeNear = x.closeNear || head.Close || x.nearConn.sending == http1.UntilClose
	if why := x.download(content, more); why != nil {
		return why
	}
	x.mu.Lock()
	x.record.Timings.Receive = time.Since(arrived)
	uploading := x.uploading
	x.mu.Unlock()

	// An HTTP/1 origin that answered early and stays open is owed the rest of the request.
	if uploading != nil && x.origin != nil && x.origin.h2 == nil && !x.response.Close && !x.closeNear {
		x.halfClosed.Store(true)
		<-uploading
	}
	x.release(true)
	return nil
}

// verbatim reports whether both sides speak HTTP/1, so that bytes pass as they are.
func (x *exchange) verbatim() bool { return x.nearIsHTTP1() && x.origin.h2 == nil }

func (x *exchange) setResponding(responding bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.responding = responding
}

func (x *exchange) vetResponse(head *http1.Head) *failure {
	switch {
	case head.Status == http.StatusProxyAuthRequired && x.origin.proxyURL != nil:
		return proxyRefusal(x.origin.proxyURL, head)
	case head.Status == http.StatusSwitchingProtocols && (x.request.Upgrade == "" || !x.verbatim()):
		return &failure{code: codeProtocol, cause: errors.New("the origin switched protocols unasked")}
	case head.Status == http.StatusSwitchingProtocols && x.switchesTo(head) == "":
		return x.unreadable()
	case !x.nearIsHTTP1() && x.origin.h2 == nil && head.Coded && head.BodyLength(x.request.Method) != 0:
		return &failure{code: codeProtocol, cause: errors.New("the response has a transfer coding that HTTP/2 cannot carry")}
	case head.Doubt(x.request.Method) == "":
	case !x.route.decision.Target:
		return &failure{code: codeProtocol, cause: fmt.Errorf("the origin's response is ambiguous: %s", head.Ambiguous),
			advice: "Such a response is relayed only from a target: --target " + quoteRule(x.route.host.String())}
	default:
		x.note(noteAmbiguous + head.Ambiguous)
		x.mu.Lock()
		x.ambiguous, x.spoiled = true, true
		x.mu.Unlock()
	}
	return nil
}

func (x *exchange) download(content body, more bool) *failure {
	if more && !content.Ready() {
		if err := x.near.flush(); err != nil {
			return clientGone(err)
		}
	}
	for more {
		p, last, err := content.Next()
		if errors.Is(err, http1.ErrChunk) && x.route.decision.Target && x.farConn.Raw {
			x.note(noteAmbiguous + err.Error())
			x.farConn.GiveUp()
			x.mu.Lock()
			x.ambiguous, x.spoiled = true, true
			x.mu.Unlock()
			continue
		}
		if err != nil {
			_ = x.near.flush()
			return &failure{code: codeProtocol, cause: fmt.Errorf("the response is incomplete: %w", err)}
		}
		trailer := ""
		if more = !last; last {
			trailer = content.Trailer()
		}
		if err := x.deliver(p, last, trailer); err != nil {
			return clientGone(err)
		}
	}
	// The connection is back in the pool before the client can ask for it.
	x.mu.Lock()
	settled := x.uploaded || x.ambiguous
	x.mu.Unlock()
	if settled {
		x.release(true)
	}
	if err := x.near.flush(); err != nil {
		return clientGone(err)
	}
	return nil
}

// deliver records a piece of the response and sends it. The last is left for the caller to flush.
func (x *exchange) deliver(p []byte, last bool, trailer string) error {
	x.mu.Lock()
	x.responseCopy.add(p, last, trailer, x.proxy.cfg.Limits.StoredBody)
	x.mu.Unlock()
	x.moved.Add(uint64(len(p)))
	x.proxy.received.Add(uint64(len(p)))
	if err := x.near.write(p, last, trailer); err != nil || last {
		return err
	}
	return x.near.flush()
}

// reusable reports whether the origin's connection carried nothing that could
// leave its two ends disagreeing on where the next message starts. The lock is held.
func (x *exchange) reusable() bool {
	req, resp := x.request, x.response
	ignorableBody := x.hasBody && (req.Method == http.MethodGet || req.Method == http.MethodHead)
	return x.uploaded && !x.spoiled && x.failed == nil && !ignorableBody &&
		!req.Close && !req.Irregular && !resp.Close && !resp.Irregular && resp.Ambiguous == "" &&
		resp.BodyLength(req.Method) != http1.UntilClose && x.session.replayer == nil
}

// bindsConnection reports whether a request authenticates its connection rather than itself.
func bindsConnection(req *http1.Head) bool {
	scheme, _, _ := strings.Cut(req.Get("authorization"), " ")
	return strings.EqualFold(scheme, "NTLM") || strings.EqualFold(scheme, "Negotiate")
}
