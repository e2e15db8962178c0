package mitm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/outlatch/outlatch/mitm/internal/http1"
	"github.com/outlatch/outlatch/mitm/internal/http2"
)

// maxHeld is the largest request body that can be sent a second time.
const maxHeld = 64 << 10

// send writes the request's head and as much of its body as has arrived, and
// starts the upload of the rest. An error of writing is left for the read of the
// response to explain, since the origin may have answered and closed.
func (x *exchange) send() *failure {
	x.mu.Lock()
	if x.requestCopy.size == 0 {
		x.nearConn.Raw = x.verbatim()
		x.requestCopy.framed = x.verbatim() || !x.hasBody
	}
	x.uploaded, x.uploading = false, nil
	x.mu.Unlock()
	if x.nearIsHTTP1() && x.nearConn.Raw != x.verbatim() || (x.request.Ambiguous != "" || x.request.Coded || x.request.Method == http.MethodConnect) && !x.verbatim() {
		return &failure{code: codeProtocol, cause: errors.New("the request cannot be put in the HTTP/2 that the origin speaks")}
	}
	if why := x.readAhead(); why != nil {
		return why
	}

	head, far, whole := x.outgoing(), x.far, x.requestCopy.ended
	x.proxy.sent.Add(uint64(len(head.Text)))
	err := far.writeHead(head, x.hasBody)
	if err == nil && x.hasBody && (whole || len(x.held) > 0) {
		err = far.write(x.held, whole, x.requestCopy.trailer)
	}
	err = cmp.Or(err, far.flush())

	x.mu.Lock()
	defer x.mu.Unlock()
	if x.overflowed = x.overflowed || len(x.held) > maxHeld; x.overflowed {
		x.held = nil
	}
	if x.uploaded = whole && err == nil; !whole {
		done := make(chan struct{})
		x.uploading, x.helped = done, true
		x.helpers.Go(func() {
			defer close(done)
			x.upload(far, err)
		})
	}
	return nil
}

// readAhead holds what has already arrived of the body.
func (x *exchange) readAhead() *failure {
	for !x.requestCopy.ended && len(x.held) <= maxHeld && x.near.Ready() {
		p, _, err := x.nextPiece()
		if err != nil {
			return x.uploadFailure(err)
		}
		x.held = append(x.held, p...)
	}
	return nil
}

func (x *exchange) nextPiece() (p []byte, last bool, err error) {
	p, last, err = x.near.Next()
	if errors.Is(err, http1.ErrChunk) && x.route.decision.Target && x.nearConn.Raw {
		if why := x.unreadable(); why != nil {
			return nil, false, fmt.Errorf("%w, and %w (%s)", err, why.cause, why.rule)
		}
		x.giveUpFraming(err.Error())
		p, last, err = x.near.Next()
	}
	if err != nil {
		return nil, false, err
	}
	trailer := ""
	if last {
		trailer = x.near.Trailer()
	}
	x.moved.Add(uint64(len(p)))
	x.proxy.sent.Add(uint64(len(p)))
	x.mu.Lock()
	defer x.mu.Unlock()
	x.requestCopy.add(p, last, trailer, x.proxy.cfg.Limits.StoredBody)
	return p, last, nil
}

func (x *exchange) uploadFailure(err error) *failure {
	if errors.Is(err, http1.ErrChunk) || errors.Is(err, http2.ErrMalformed) {
		return &failure{status: http.StatusBadRequest, code: codeProtocol, cause: err, byClient: true}
	}
	return clientGone(err)
}

// upload relays the rest of the body. Once the origin has stopped taking it, as
// broken says, it reads on only while the request could still be sent again.
func (x *exchange) upload(far leg, broken error) {
	for {
		p, last, err := x.nextPiece()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return // stopHelpers
		case errors.Is(err, io.ErrUnexpectedEOF) && far == &x.farConn && x.nearIsHTTP1():
			x.passHalfClose()
			return
		case err != nil:
			x.uploadFailed(x.uploadFailure(err))
			return
		}
		if broken == nil {
			broken = cmp.Or(far.write(p, last, x.near.Trailer()), far.flush())
		}

		x.mu.Lock()
		if x.overflowed = x.overflowed || len(x.held)+len(p) > maxHeld; x.overflowed {
			x.held = nil
		} else {
			x.held = append(x.held, p...)
		}
		x.uploaded = last && broken == nil
		hopeless, endedByClose := broken != nil && x.overflowed, x.ambiguous
		x.mu.Unlock()
		if last && endedByClose && x.session.replayer == nil {
			x.passHalfClose()
		}
		if last || hopeless {
			return
		}
	}
}

// uploadFailed ends the exchange, unless the client has its answer and may do as it likes.
func (x *exchange) uploadFailed(why *failure) {
	x.mu.Lock()
	moot := x.responseCopy.ended || x.ending
	x.mu.Unlock()
	if !moot {
		x.abort(why)
	}
}

// passHalfClose gives the origin the client's FIN. Only the origin can say
// whether it means that the client is waiting or that it has gone.
func (x *exchange) passHalfClose() {
	x.halfClosed.Store(true)
	x.mu.Lock()
	origin := x.origin
	x.spoiled = true
	x.mu.Unlock()
	if origin != nil && origin.h2 == nil {
		_ = origin.conn.CloseWrite()
	}
}

// watchClient starts reading from an HTTP/1 client that has nothing more to
// send, to learn when it leaves. The lock is held.
func (x *exchange) watchClient() {
	if x.watching || !x.uploaded {
		return
	}
	x.watching, x.helped = true, true
	x.helpers.Go(func() {
		switch _, err := x.session.conn.Peek(1); {
		case errors.Is(err, os.ErrDeadlineExceeded):
		case err == nil:
			x.mu.Lock()
			endless := x.ambiguous && x.responding
			x.mu.Unlock()
			if endless {
				x.uploadFailed(clientGone(errors.New("it took the ambiguous response to have ended")))
			}
		case errors.Is(err, io.EOF):
			x.passHalfClose()
		default:
			x.uploadFailed(clientGone(err))
		}
	})
}

// stopHelpers ends the upload and the watch, if they are running, and waits for them.
func (x *exchange) stopHelpers() {
	x.mu.Lock()
	x.watching, x.ending = true, true
	helped := x.helped
	x.mu.Unlock()
	switch {
	case !helped:
		return
	case x.nearIsHTTP1():
		x.session.conn.Interrupt()
		defer x.session.conn.Resume()
	default:
		x.near.(http2Leg).StopReading()
	}
	x.helpers.Wait()
}
