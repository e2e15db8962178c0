package gateway

import (
	"context"
	"net/http"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/mitm"
)

// TelemetryOptions say where records go besides the store.
type TelemetryOptions struct{}

type telemetry struct{}

// checkTelemetry validates the options and [telemetry].
func (g *Gateway) checkTelemetry() error { return nil }

// wireTelemetry is called when every part has been made, and none started.
func (g *Gateway) wireTelemetry() error { return nil }

func (g *Gateway) metricsHandler() http.Handler { return http.NotFoundHandler() }

// runExport follows the store. ctx ends once the store has flushed its last record.
func (g *Gateway) runExport(context.Context) error { return nil }

func (g *Gateway) observe(*mitm.Exchange)    {}
func (g *Gateway) observeEvent(egress.Event) {}
func (g *Gateway) observeReload(error)       {}
func (g *Gateway) telemetryInputs(*Inputs)   {}
