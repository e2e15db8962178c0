package mitm

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/mitm/internal/http1"
	"github.com/outlatch/outlatch/mitm/internal/inject"
)

const (
	noteMasked = "the origin echoed a secret, which was masked"
	// holdTime is how long the end of a piece waits for the rest of what may be a secret.
	holdTime = 200 * time.Millisecond
)

func (c Credential) secret() inject.Secret {
	return inject.Secret{Placeholder: c.Placeholder, Value: c.Value}
}

func (p *Proxy) maskFor(credentials []Credential) (mask inject.Mask) {
	for _, c := range credentials {
		m, ok := p.masks.Load(c.secret())
		if !ok {
			m, _ = p.masks.LoadOrStore(c.secret(), inject.NewMask(c.secret()))
		}
		mask = append(mask, m.(inject.Mask)...)
	}
	return mask
}

// credentials returns those that the origin could know, by any name that the exchange has for it.
func (x *exchange) credentials() (found []Credential) {
	for _, c := range x.client.Credentials {
		covers := func(h egress.Host) bool { return matchHost(c.Hosts, h) }
		if c.Placeholder != "" && (covers(x.route.flow.Host) || slices.ContainsFunc(x.route.claims, covers)) {
			found = append(found, c)
		}
	}
	return found
}

// withSecrets puts in each secret whose host the origin has proved to be, if
// the request names no other host that the origin might hand it to.
func (x *exchange) withSecrets(head *http1.Head) *http1.Head {
	for _, c := range x.secrets {
		filled := c.secret().Into(head)
		if filled == head {
			continue
		}
		stranger := func(h egress.Host) bool { return !matchHost(c.Hosts, h) }
		_, malformed := x.dest.claims(x.hosts)
		switch {
		case !x.origin.verified:
			x.note("the secret " + c.Name + " was not put in: the connection is not verified TLS")
		case stranger(x.route.serverName), slices.ContainsFunc(x.route.claims, stranger), malformed != nil:
			x.note("the secret " + c.Name + " was not put in: the request also names another host")
		case head.Ambiguous != "", head.Method == http.MethodTrace:
			x.note("the secret " + c.Name + " was not put in: the request is ambiguous or a TRACE")
		default:
			x.note("the secret " + c.Name + " was put in")
			head, x.injected = filled, true
		}
	}
	return head
}

// echoMask covers only what this origin could know. With any other secret it
// would tell the workload whether text that it had echoed was that secret.
func (x *exchange) echoMask() inject.Mask { return x.proxy.maskFor(x.secrets) }

func (x *exchange) maskHead(head *http1.Head) *http1.Head {
	if x.secrets == nil {
		return head
	}
	mask := x.echoMask()
	text := mask.Text(head.Text)
	if text == head.Text {
		return head
	}
	x.note(noteMasked)
	if masked, err := http1.ParseResponse(text); err == nil {
		return masked
	}
	return head.Edit(func(f http1.Field) string { return mask.Text(f.Line) }, "")
}

// maskResponse returns the response as the client is to get it. From a secret's
// host a compressed body is decoded, because it could not be masked otherwise.
func (x *exchange) maskResponse(head *http1.Head, more bool) (*http1.Head, body, *failure) {
	if head = x.maskHead(head); x.secrets == nil || !more {
		return head, x.far, nil
	}
	masked := &maskedBody{exchange: x, source: x.far, stream: inject.Stream{Mask: x.echoMask()}}
	var declared []string
	for _, name := range []string{"content-encoding", "transfer-encoding"} {
		for f := range head.Fields() {
			if f.Is(name) {
				declared = append(declared, f.Value)
			}
		}
	}
	switch codings, known := inject.Codings(strings.Join(declared, ",")); {
	case !known && x.injected:
		return nil, nil, &failure{code: codeProtocol, cause: errors.New("the response has a coding in which an echoed secret could not be masked"),
			advice: "Ask for gzip, deflate, br, zstd or no coding."}
	case !known:
		x.note("the response has an unknown coding, in which an echoed secret would not be masked")
	case codings != nil:
		x.note("the response was decoded (" + strings.Join(codings, ", ") + ") so that secrets could be masked")
		framing := chunkedField
		if head.IsOld() {
			framing = ""
		}
		head = head.Replace(framing, "content-encoding", "content-length", "transfer-encoding", "content-md5", "content-digest")
		masked.source = &decodedBody{coded: pieceReader{body: x.far}, codings: codings}
	}
	return head, masked, nil
}

type maskedBody struct {
	exchange *exchange
	source   body
	stream   inject.Stream
}

func (b *maskedBody) Ready() bool     { return b.source.Ready() }
func (b *maskedBody) Trailer() string { return b.stream.Mask.Text(b.source.Trailer()) }

func (b *maskedBody) Next() ([]byte, bool, error) {
	p, last, err := b.await()
	if err != nil {
		return nil, false, err
	}
	if p = b.stream.Next(p, last); b.stream.Found {
		b.exchange.note(noteMasked)
	}
	return p, last, nil
}

// await returns the source's next piece. If that is slow to come, it delivers what is held back meanwhile.
func (b *maskedBody) await() ([]byte, bool, error) {
	if !b.stream.Holding() {
		return b.source.Next()
	}
	delivered := make(chan struct{})
	timer := time.AfterFunc(holdTime, func() {
		defer close(delivered)
		if err := b.exchange.deliver(b.stream.Release(), false, ""); err != nil {
			b.exchange.abort(clientGone(err))
		}
	})
	defer func() {
		if !timer.Stop() {
			<-delivered
		}
	}()
	return b.source.Next()
}

type decodedBody struct {
	coded   pieceReader
	codings []string
	decoder io.Reader
	buf     []byte
}

func (b *decodedBody) Ready() bool     { return false }
func (b *decodedBody) Trailer() string { return b.coded.body.Trailer() }

func (b *decodedBody) Next() (p []byte, last bool, err error) {
	if b.decoder == nil {
		b.buf = make([]byte, 32<<10)
		b.decoder, err = inject.Decode(&b.coded, b.codings)
	}
	n := 0
	if err == nil {
		n, err = b.decoder.Read(b.buf)
	}
	if last = errors.Is(err, io.EOF); last {
		_, err = io.Copy(io.Discard, &b.coded)
	}
	return b.buf[:n], last, err
}

type pieceReader struct {
	body  body
	piece []byte
	last  bool
}

func (r *pieceReader) Read(p []byte) (n int, err error) {
	for len(r.piece) == 0 {
		if r.last {
			return 0, io.EOF
		}
		if r.piece, r.last, err = r.body.Next(); err != nil {
			// A connection that ends early is not the end of the body.
			return 0, errors.New(err.Error())
		}
	}
	n = copy(p, r.piece)
	r.piece = r.piece[n:]
	return n, nil
}

// scrub masks secrets all over a record, in case a workload has come by one.
func scrub(r *Exchange, mask inject.Mask) {
	if mask == nil {
		return
	}
	for _, p := range []*[]byte{&r.Request.Head, &r.Request.Body, &r.Response.Head, &r.Response.Body} {
		*p, _ = mask.Apply(*p)
	}
	for _, s := range []*string{&r.Host, &r.Method, &r.Path, &r.Query, &r.Reason, &r.Error} {
		*s = mask.Text(*s)
	}
	for i := range r.WebSocket {
		r.WebSocket[i].Data, _ = mask.Apply(r.WebSocket[i].Data)
	}
}
