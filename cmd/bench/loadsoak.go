//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
)

// steady is the activity whose every request is looked for in the records.
const steady = "HTTP/1.1 keep-alive"

// A tally is how one activity of the soak fared.
type tally struct {
	Done     int
	Failures []failure
}

type failure struct {
	Began, Ended time.Time
	Error        string
}

// mixed runs the soak's traffic, as ordinary clients would send it.
func (w *webClient) mixed() map[string]*tally {
	client := func(http2, keepAlive bool) *http.Client {
		return &http.Client{Transport: &http.Transport{
			TLSClientConfig:   &tls.Config{RootCAs: w.config.RootCAs},
			ForceAttemptHTTP2: http2, DisableKeepAlives: !keepAlive, MaxIdleConnsPerHost: 16,
		}}
	}
	pooled, multiplexed, fresh := client(false, true), client(true, true), client(false, false)
	get := func(c *http.Client, host string) func(context.Context) error {
		return func(ctx context.Context) error { return exchange(ctx, c, host+"/small", nil, smallBody) }
	}
	const other = "https://" + otherName
	activities := []struct {
		name    string
		workers int
		pause   time.Duration
		step    func(context.Context) error
	}{
		{steady, 8, 20 * time.Millisecond, get(pooled, "https://"+originName)},
		{"HTTP/2", 4, 20 * time.Millisecond, get(multiplexed, other)},
		{"New connections", 2, 50 * time.Millisecond, get(fresh, other)},
		{"Uploads", 1, time.Second, func(ctx context.Context) error {
			return exchange(ctx, pooled, other+"/upload", make([]byte, 100_000), "100000")
		}},
		{"WebSockets", 2, 100 * time.Millisecond, func(ctx context.Context) error { return echoes(ctx, pooled) }},
		{"Origin resets", 1, 200 * time.Millisecond, func(ctx context.Context) error {
			return mustFail(ctx, exchange(ctx, fresh, other+"/reset", nil, "the start"))
		}},
		{"Slow readers", 2, time.Second, func(ctx context.Context) error { return dawdle(ctx, fresh) }},
		{"Slow and silent senders", 8, 0, w.mumble},
		{"A rule that comes and goes", 1, 100 * time.Millisecond, func(ctx context.Context) error {
			_ = exchange(ctx, pooled, "https://"+editedName+"/small", nil, smallBody)
			return ctx.Err() // Either outcome is right, but not a hang.
		}},
		{"DNS", 2, 10 * time.Millisecond, func(ctx context.Context) error {
			addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", fmt.Sprintf("n%d.names.test.", rand.N(2000)))
			if err == nil && addrs[0].Unmap() != w.Answer {
				return fmt.Errorf("wrong answer %v", addrs)
			}
			return err
		}},
		{"Denied", 1, 200 * time.Millisecond, func(ctx context.Context) error {
			return errors.Join(
				mustFail(ctx, get(fresh, "https://"+canaryName)(ctx)),
				mustFail(ctx, exchange(ctx, fresh, "http://"+w.Canary.String(), nil, "")),
			)
		}},
	}

	var mu sync.Mutex
	var workers sync.WaitGroup
	tallies := map[string]*tally{}
	until := time.Now().Add(w.Duration)
	for _, a := range activities {
		t := new(tally)
		tallies[a.name] = t
		for range a.workers {
			workers.Go(func() {
				for more := true; more; more = time.Now().Before(until) {
					ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
					began := time.Now()
					err := a.step(ctx)
					cancel()
					mu.Lock()
					if err == nil {
						t.Done++
					} else {
						t.Failures = append(t.Failures, failure{began, time.Now(), err.Error()})
					}
					mu.Unlock()
					if time.Sleep(a.pause); err != nil {
						time.Sleep(250 * time.Millisecond)
					}
				}
			})
		}
	}
	workers.Wait()
	return tallies
}

// exchange gets url, or posts body to it, and checks the reply.
func exchange(ctx context.Context, client *http.Client, url string, body []byte, want string) error {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	return checkResponse(resp, new(bytes.Buffer), want)
}

// mustFail wants an error, and not one that comes of waiting too long.
func mustFail(ctx context.Context, err error) error {
	if err == nil {
		return errors.New("it succeeded")
	}
	return ctx.Err()
}

func echoes(ctx context.Context, client *http.Client) error {
	conn, _, err := websocket.Dial(ctx, "wss://"+otherName+"/echo", &websocket.DialOptions{HTTPClient: client})
	if err != nil {
		return err
	}
	defer func() { _ = conn.CloseNow() }()
	for i := range 20 {
		sent := fmt.Append(nil, "message ", i)
		if err := conn.Write(ctx, websocket.MessageText, sent); err != nil {
			return err
		}
		if _, got, err := conn.Read(ctx); err != nil || !slices.Equal(got, sent) {
			return errors.Join(fmt.Errorf("sent %q and got %q", sent, got), err)
		}
		time.Sleep(20 * time.Millisecond)
	}
	return nil
}

// dawdle reads the start of a download slowly, and walks away.
func dawdle(ctx context.Context, client *http.Client) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+otherName+"/large", nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for range 20 {
		if _, err := io.CopyN(io.Discard, resp.Body, 4096); err != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
	return nil
}

// mumble connects and says nothing, or a little of a request a byte at a time.
func (w *webClient) mumble(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", otherName+":443")
	if err != nil {
		return err
	}
	defer conn.Close()
	if rand.N(2) == 0 {
		secure := tls.Client(conn, &tls.Config{RootCAs: w.config.RootCAs, ServerName: otherName})
		for _, letter := range strings.Split("GET /small", "") {
			if _, err := io.WriteString(secure, letter); err != nil {
				return err
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
	time.Sleep(2 * time.Second)
	return nil
}
