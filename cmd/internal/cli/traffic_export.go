package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/outlatch/outlatch/gateway/api"
)

func (a *app) trafficExportCommand() *cobra.Command {
	var (
		e    api.Export
		file string
	)
	cmd := &cobra.Command{
		Use:   "export [HTTPQL]",
		Short: "Write the records as HAR 1.2 or JSON Lines",
		Long: `Write the records as HAR 1.2, which holds the HTTP exchanges, or as JSON Lines,
which holds every kind. For one request as a curl command, see "traffic view --curl".`,
		Example: `  outlatch traffic export --format har > scan.har
  outlatch traffic export 'req.host.eq:"api.example.com"' --messages -o api.jsonl`,
	}
	selectionFlags(cmd, &e.Selection)
	flags := cmd.Flags()
	flags.StringVar(&e.Format, "format", "", "`har|jsonl` (default: the extension of --output, or else jsonl)")
	flags.StringVarP(&file, "output", "o", "", "write to `FILE`, which only you can read")
	flags.BoolVar(&e.Messages, "messages", false, "add requests and responses to JSON Lines")
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *api.Client, args []string) error {
		e.Filter = filterOf(args)
		if e.Format == "" && strings.EqualFold(filepath.Ext(file), ".har") {
			e.Format = "har"
		}
		if e.Format = strings.ToLower(cmp.Or(e.Format, "jsonl")); e.Format != "har" && e.Format != "jsonl" {
			return api.Invalidf("--format is har or jsonl, not %q; for curl, use: outlatch traffic view ID --curl", e.Format)
		}
		if file == "" || file == "-" {
			return export(cmd, c, cmd.OutOrStdout(), e)
		}
		return writeWhole(file, func(w io.Writer) error { return export(cmd, c, w, e) })
	})
	a.offerCaidoExport(cmd)
	return cmd
}

func export(cmd *cobra.Command, c *api.Client, w io.Writer, e api.Export) error {
	if !onTerminal(cmd.ErrOrStderr()) || onTerminal(w) {
		return c.Export(cmd.Context(), &inertJSON{w: w}, e)
	}
	count := api.Query{Selection: e.Selection, Limit: 1, Count: true}
	if e.Format == "har" {
		count.Kind = "http"
	}
	page, err := c.List(cmd.Context(), count)
	if err != nil {
		return err
	}
	bar := progressbar.NewOptions64(max(page.Total, 1),
		progressbar.OptionSetWriter(cmd.ErrOrStderr()), progressbar.OptionSetDescription("Exporting"),
		progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	err = c.Export(cmd.Context(), io.MultiWriter(&inertJSON{w: w}, lineProgress{bar}), e)
	_ = bar.Finish()
	if err == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "Exported %s.\n", counted(page.Total, "record"))
	}
	return err
}

// lineProgress advances a bar by lines: both formats put one record on each.
type lineProgress struct{ bar *progressbar.ProgressBar }

func (l lineProgress) Write(p []byte) (int, error) {
	_ = l.bar.Add(bytes.Count(p, []byte("\n"))) // fails only past the total, which live traffic can cause
	return len(p), nil
}

// writeWhole replaces a regular file only once write has succeeded.
func writeWhole(name string, write func(io.Writer) error) error {
	if info, err := os.Lstat(name); err == nil && !info.Mode().IsRegular() {
		f, err := os.OpenFile(name, os.O_WRONLY|os.O_TRUNC, 0)
		if err != nil {
			return api.Invalidf("--output: %v", err)
		}
		return cmp.Or(write(f), f.Close())
	}
	f, err := os.CreateTemp(filepath.Dir(name), filepath.Base(name)+".*.partial")
	if err != nil {
		return api.Invalidf("--output: cannot write %s: %v", name, cmp.Or(errors.Unwrap(err), err))
	}
	defer os.Remove(f.Name())
	if err := cmp.Or(write(f), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), name)
}
