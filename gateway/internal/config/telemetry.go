package config

import (
	"errors"
	"net/url"
	"strings"
)

// Telemetry is the [telemetry] table.
type Telemetry struct {
	Metrics      ListenAddr   `toml:"metrics"`
	PrintRecords bool         `toml:"print_records"`
	OTLP         CollectorURL `toml:"otlp"`
	Profiling    bool         `toml:"profiling"`
}

// A CollectorURL is the http or https URL of an OpenTelemetry collector.
type CollectorURL struct{ URL *url.URL }

// UnmarshalText implements [encoding.TextUnmarshaler]. Its errors do not repeat the text.
func (c *CollectorURL) UnmarshalText(text []byte) error {
	u, err := url.Parse(strings.TrimSpace(string(text)))
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return errors.New("bad collector URL: write that of its OTLP/HTTP port, as in http://collector.example.com:4318")
	case u.User != nil:
		return errors.New("bad collector URL: put its credentials in $OTEL_EXPORTER_OTLP_HEADERS, where workloads cannot read them")
	}
	c.URL = u
	return nil
}
