package cli

import "github.com/spf13/cobra"

func (a *app) trafficCommands() []*cobra.Command { return nil }
