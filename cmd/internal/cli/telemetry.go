package cli

import (
	"github.com/spf13/pflag"

	"github.com/outlatch/outlatch/gateway"
)

func addTelemetryFlags(_ *pflag.FlagSet, _ *gateway.TelemetryOptions, standalone bool) {}

func (a *app) notifyReady() {}
