package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

func (a *app) psCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ps",
		Short: "List your running sandboxes",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, all, err := listSandboxes()
			if err != nil {
				return err
			}
			if a.data != "" {
				all = all.withData(a.data)
			}
			if asJSON {
				return a.printJSON(append(sandboxes{}, all...))
			}
			if len(all) == 0 {
				a.log.Info("no sandbox is running; start one with `outlatch run --detach`")
				return nil
			}
			rows := [][]string{{"NAME", "STATE", "MODE", "UP", "IMAGE", "WORKSPACE", "COMMAND"}}
			for _, e := range all {
				rows = append(rows, []string{
					e.Name, string(e.State), cmp.Or(e.Topology, "-"), uptime(time.Since(e.Started)),
					cmp.Or(e.Image, "-"), e.Workspace, commandLine(e.Command),
				})
			}
			return printTable(a.stdout, rows)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func uptime(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprint(int(d.Seconds()), "s")
	case d < 2*time.Hour:
		return fmt.Sprint(int(d.Minutes()), "m")
	case d < 48*time.Hour:
		return fmt.Sprint(int(d.Hours()), "h")
	}
	return fmt.Sprint(int(d.Hours()/24), "d")
}

func commandLine(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = shellQuote(arg)
	}
	line := []rune(cmp.Or(strings.Join(words, " "), "-"))
	if len(line) > 50 {
		return string(line[:47]) + "..."
	}
	return string(line)
}
