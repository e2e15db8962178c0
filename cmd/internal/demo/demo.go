// Package demo holds the two ends of `outlatch demo`: a small world of servers,
// and a workload that calls them and knows nothing of a gateway.
package demo

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	apiHost     = "api.example.test"
	dbHost      = "db.example.test"
	goneHost    = "gone.example.test"
	trackerHost = "tracker.example.test"
	dbPort      = "5432"
)

// Rules are what the demo allows.
var Rules = []string{"GET https://" + apiHost + "/*", "tcp://" + dbHost + ":" + dbPort, "tcp://" + goneHost + ":22"}

// Workload tries five things and prints what came of each. It fails if one that
// [Rules] allow does not work, or the other way round.
func Workload(ctx context.Context, out io.Writer) error {
	steps := []struct {
		what  string
		try   func(ctx context.Context, what string) (string, error)
		works bool
	}{
		{"GET https://" + apiHost + "/v1/orders?limit=2", request, true},
		{"DELETE https://" + apiHost + "/v1/orders/17", request, false},
		{"GET https://" + trackerHost + "/collect", request, false},
		{"connect " + dbHost + ":" + dbPort, connect, true},
		{"connect " + goneHost + ":22", connect, false},
	}
	var surprises []error
	for _, step := range steps {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		answer, err := step.try(ctx, step.what)
		cancel()
		if dns, ok := errors.AsType[*net.DNSError](err); ok {
			answer = dns.Err
		} else if err != nil {
			answer = err.Error()
		}
		fmt.Fprintf(out, "  %-50s %s\n", step.what, answer)
		if step.works != (err == nil) {
			surprises = append(surprises, fmt.Errorf("%s did not go as the rules say", step.what))
		}
	}
	return errors.Join(surprises...)
}

// dial keeps the host's search list out of the demo's records.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network+"4", strings.Replace(address, ":", ".:", 1))
}

func request(ctx context.Context, what string) (string, error) {
	method, url, _ := strings.Cut(what, " ")
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	size, err := io.Copy(io.Discard, resp.Body)
	if resp.Header.Get("X-Outlatch-Error") != "" {
		return "", errors.New(resp.Status + ", from the gateway")
	}
	return fmt.Sprintf("%s, %d bytes", resp.Status, size), err
}

func connect(ctx context.Context, what string) (string, error) {
	conn, err := dial(ctx, "tcp", strings.TrimPrefix(what, "connect "))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	greeting, err := bufio.NewReader(conn).ReadString('\n')
	return fmt.Sprintf("%q", strings.TrimSpace(greeting)), err
}
