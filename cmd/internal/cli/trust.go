package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/outlatch/outlatch/gateway"
	"github.com/outlatch/outlatch/gateway/api"
)

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// requireTrust shows a found file that is new or changed, and succeeds only if the user accepts it.
func (a *app) requireTrust(ctx context.Context, file gateway.ConfigFile) error {
	for _, path := range file.Gone {
		a.log.Warn(path + " is gone, and its deny rules with it; if you removed it, run `outlatch egress trust`")
	}
	if !file.Found {
		return nil
	}
	review, err := file.Review()
	if err != nil || review.Trusted {
		return err
	}
	a.showReview(file, review)
	if !isTerminal(a.stdin) || !isTerminal(a.stderr) {
		return api.Invalidf("%s is not trusted as it stands; accept it with `outlatch egress trust`, or name it with --config", file.Path)
	}
	if !a.confirm(ctx, "Trust it?") {
		return api.Invalidf("%s was not trusted, so nothing was done", file.Path)
	}
	return file.Trust(review.Content)
}

func (a *app) showReview(file gateway.ConfigFile, review gateway.Review) {
	text := readable(review.Content)
	if review.Previous == nil {
		fmt.Fprintf(a.stderr, "outlatch: %s is new:\n\n", inert(file.Path))
	} else {
		fmt.Fprintf(a.stderr, "outlatch: %s has changed since it was trusted:\n\n", inert(file.Path))
		changes := string(diff.Diff("", []byte(readable(review.Previous)), "", []byte(text)))
		text = changes[max(0, strings.Index(changes, "@@")):]
	}
	for line := range strings.Lines(text) {
		fmt.Fprintf(a.stderr, "    %s\n", inertText(strings.TrimRight(line, "\r\n")))
	}
	fmt.Fprintln(a.stderr)
}

// readable decodes a file as its byte order mark says.
func readable(content []byte) string {
	text, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	return string(text)
}

// confirm asks a question whose answer is no unless the user says yes.
func (a *app) confirm(ctx context.Context, question string) bool {
	fmt.Fprintf(a.stderr, "%s [y/N] ", question)
	answered := make(chan string, 1)
	go func() {
		// Byte by byte, so that what is typed ahead stays for the command.
		var line []byte
		for b := make([]byte, 1); ; line = append(line, b[0]) {
			if _, err := io.ReadFull(a.stdin, b); err != nil || b[0] == '\n' {
				answered <- strings.ToLower(strings.TrimSpace(string(line)))
				return
			}
		}
	}()
	select {
	case answer := <-answered:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		fmt.Fprintln(a.stderr)
		return false
	}
}

func (a *app) trustCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Accept the config file as it stands",
		Long: `Show what is new in the config file, and accept it.

A file that is found rather than named may have come with a cloned repository or
from a workload, so it is used only while its content is what you accepted.
On a terminal you are asked first.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := a.configFile()
			if err != nil {
				return err
			}
			if err := file.ForgetGone(); err != nil {
				return err
			}
			for _, path := range file.Gone {
				fmt.Fprintf(a.stdout, "forgot %s\n", inert(path))
			}
			if file.Path == "" && file.Gone != nil {
				return nil
			} else if file.Path == "" {
				return errors.New("there is no outlatch.toml in this folder or above it")
			}
			review, err := file.Review()
			if err != nil {
				return err
			}
			if !review.Trusted {
				a.showReview(file, review)
				if !yes && isTerminal(a.stdin) && isTerminal(a.stderr) && !a.confirm(cmd.Context(), "Trust it?") {
					return errors.New("not trusted")
				}
				if err := file.Trust(review.Content); err != nil {
					return err
				}
			}
			fmt.Fprintf(a.stdout, "trusted %s\n", inert(file.Path))
			return nil
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}
