// Package otlp sends records to an OpenTelemetry collector as logs, over
// OTLP/HTTP with protobuf.
package otlp

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/gateway/internal/feed"
)

// HeaderVariables name the environment variables that may hold a collector's credentials.
var HeaderVariables = [...]string{"OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_LOGS_HEADERS"}

// A Client sends to one collector.
type Client struct {
	url      string
	headers  map[string]string
	resource map[string]string
	http     *http.Client
}

// New returns a client for the collector at endpoint, to which it adds /v1/logs
// if there is no path. It takes headers and resource attributes from
// OpenTelemetry's usual environment variables.
func New(endpoint url.URL, version string, getenv func(string) string) (*Client, error) {
	if strings.Trim(endpoint.Path, "/") == "" {
		endpoint.Path = "/v1/logs"
	}
	// The collector is the operator's and is not reached through a proxy, which could be this gateway.
	transport := &http.Transport{ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute}
	c := &Client{
		url:      endpoint.String(),
		headers:  map[string]string{},
		resource: map[string]string{"service.name": "outlatch", "service.version": version},
		http: &http.Client{
			Transport: transport, Timeout: 30 * time.Second,
			// Following one would turn the POST into a GET, whose success would mean nothing.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	if host, err := os.Hostname(); err == nil {
		c.resource["host.name"] = host
	}
	if err := errors.Join(
		readPairs(c.headers, getenv, HeaderVariables[0]),
		readPairs(c.headers, getenv, HeaderVariables[1]),
		readPairs(c.resource, getenv, "OTEL_RESOURCE_ATTRIBUTES"),
	); err != nil {
		return nil, err
	}
	if name := getenv("OTEL_SERVICE_NAME"); name != "" {
		c.resource["service.name"] = name
	}
	return c, nil
}

// readPairs keeps values out of its error, since they may be credentials.
func readPairs(into map[string]string, getenv func(string) string, variable string) error {
	for pair := range strings.SplitSeq(getenv(variable), ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, value, found := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		value, err := url.PathUnescape(strings.TrimSpace(value))
		if !found || err != nil || !httpguts.ValidHeaderFieldName(key) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("%s must be key=value pairs, separated by commas, with percent-encoded values", variable)
		}
		into[key] = value
	}
	return nil
}

// Close closes the connection to the collector.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Send is a [feed.Sink]. Only a fault in the records themselves rejects them:
// after a wrong URL or token they are worth sending again.
func (c *Client) Send(ctx context.Context, batch []api.Record) error {
	body, err := c.encode(batch)
	if err != nil {
		return &feed.Rejection{Records: len(batch), Reason: err.Error()}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, body)
	if err != nil {
		return err
	}
	for key, value := range c.headers {
		req.Header.Set(key, value)
	}
	req.Header.Set("Content-Type", "application/x-protobuf")
	req.Header.Set("Content-Encoding", "gzip")
	resp, err := c.http.Do(req)
	if err != nil {
		return err
	}
	reply, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	resp.Body.Close()

	reason := "the collector answered " + resp.Status
	switch code := resp.StatusCode; {
	case code/100 == 2:
		return partialSuccess(reply)
	case code == http.StatusRequestEntityTooLarge && len(batch) > 1:
		return c.sendHalves(ctx, batch)
	case code == http.StatusBadRequest, code == http.StatusRequestEntityTooLarge:
		return &feed.Rejection{Records: len(batch), Reason: reason}
	}
	seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16)
	return &feed.Busy{RetryAfter: time.Duration(seconds) * time.Second, Reason: reason}
}

func (c *Client) sendHalves(ctx context.Context, batch []api.Record) error {
	var all feed.Rejection
	for half := range slices.Chunk(batch, (len(batch)+1)/2) {
		err := c.Send(ctx, half)
		if rejection, ok := errors.AsType[*feed.Rejection](err); ok {
			all = feed.Rejection{Records: all.Records + rejection.Records, Reason: rejection.Reason}
		} else if err != nil {
			return err
		}
	}
	if all.Records == 0 {
		return nil
	}
	return &all
}

func (c *Client) encode(batch []api.Record) (*bytes.Buffer, error) {
	message, err := proto.Marshal(logsOf(c.resource, batch))
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&body, gzip.BestSpeed)
	if _, err := zipper.Write(message); err != nil {
		return nil, err
	}
	return &body, zipper.Close()
}

// partialSuccess reads an ExportLogsServiceResponse. Its generated type would
// bring gRPC into the binary.
func partialSuccess(reply []byte) error {
	partial, _ := protowire.ConsumeBytes(field(reply, 1))
	rejected, _ := protowire.ConsumeVarint(field(partial, 1))
	if rejected == 0 {
		return nil
	}
	reason, _ := protowire.ConsumeString(field(partial, 2))
	return &feed.Rejection{Records: int(rejected), Reason: reason}
}

// field returns the encoded value of one field of a message, or nil.
func field(message []byte, want protowire.Number) []byte {
	for {
		number, _, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil
		}
		if number == want {
			_, _, tag := protowire.ConsumeTag(message)
			return message[tag:size]
		}
		message = message[size:]
	}
}
