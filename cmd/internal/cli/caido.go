package cli

import (
	"github.com/spf13/pflag"

	"github.com/outlatch/outlatch/gateway"
)

func addCaidoFlags(*pflag.FlagSet, *gateway.CaidoOptions) {}
