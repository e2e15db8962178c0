package cli

import "github.com/spf13/cobra"

func (a *app) sandboxCommands() []*cobra.Command { return nil }
