//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/outlatch/outlatch/cmd/internal/lab"
)

// A bench is one run of the program.
type bench struct {
	rows     []row
	only     []string // subjects; empty means all
	rounds   int
	duration time.Duration
	small    bool
	soak     time.Duration
	profiles string

	out, log io.Writer
	scratch  string
	files    int // the limit on open files
}

func main() {
	runAsLoadIfAsked()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal ends the run after the current measurement, and the second at once.
	context.AfterFunc(ctx, stop)
	code := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	lab.RemoveBinary()
	os.Exit(code)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	b := &bench{out: stdout, log: stderr}
	if err := b.parse(args); errors.Is(err, flag.ErrHelp) {
		return 0
	} else if err != nil {
		fmt.Fprintln(stderr, "bench:", err)
		return 2
	}
	if err := b.run(ctx); err != nil {
		fmt.Fprintln(stderr, "bench:", err)
		return 1
	}
	return 0
}

func (b *bench) parse(args []string) error {
	var rowNames []string
	for _, r := range allRows {
		rowNames = append(rowNames, r.name)
	}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(b.log)
	rows := flags.String("rows", strings.Join(rowNames, ","), "the workloads to measure")
	only := flags.String("subjects", strings.Join(allSubjects, ","), "whom to measure")
	flags.IntVar(&b.rounds, "rounds", 3, "how often to measure each")
	flags.DurationVar(&b.duration, "duration", 3*time.Second, "the length of each timed load")
	flags.BoolVar(&b.small, "small", false, "shrink bodies, connection counts and the scan, to check that all works")
	flags.DurationVar(&b.soak, "soak", 0, "soak outlatch for this long, such as 10m, and measure nothing")
	flags.StringVar(&b.profiles, "profile", "", "write outlatch's CPU, heap and goroutine profiles to this `folder`")
	if err := flags.Parse(args); err != nil {
		return err
	}
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected %q; name workloads with -rows", flags.Arg(0))
	case b.rounds < 1 || b.duration <= 0:
		return errors.New("-rounds and -duration must be above zero")
	case b.soak < 0 || b.soak > 2*time.Hour:
		return errors.New("-soak must be between 0 and 2h")
	}
	picked, err := pick(*rows, "-rows", rowNames)
	if err != nil {
		return err
	}
	b.rows = slices.DeleteFunc(slices.Clone(allRows), func(r row) bool { return !slices.Contains(picked, r.name) })
	b.only, err = pick(*only, "-subjects", allSubjects)
	return err
}

func pick(list, flag string, known []string) ([]string, error) {
	names := strings.Split(strings.ReplaceAll(list, " ", ""), ",")
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("%s has no %q; choose from %s", flag, name, strings.Join(known, ", "))
		}
	}
	return names, nil
}

func (b *bench) run(ctx context.Context) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("needs root, to make network namespaces")
	}
	if b.scratch, err = os.MkdirTemp("", "bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)
	if b.profiles != "" {
		if err := os.MkdirAll(b.profiles, 0o755); err != nil {
			return err
		}
	}
	if b.files, err = raiseFileLimit(); err != nil {
		return err
	}
	build := exec.CommandContext(ctx, "go", "build", "-o", b.baseline(), "github.com/outlatch/outlatch/cmd/bench/internal/goproxymitm")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the goproxy baseline; run this from the checkout: %w\n%s", err, out)
	}
	if b.soak > 0 {
		return b.runSoak(ctx)
	}
	results, err := b.measureAll(ctx)
	b.report(results)
	return err
}

func (b *bench) baseline() string { return filepath.Join(b.scratch, "goproxymitm") }

// measureAll goes on after a failure, so that one broken peer costs one line.
func (b *bench) measureAll(ctx context.Context) (results, error) {
	all := results{}
	var failures []error
	for round := range b.rounds {
		for _, row := range b.rows {
			subjects := slices.DeleteFunc(slices.Clone(row.subjects), func(s string) bool { return !slices.Contains(b.only, s) })
			for i := range subjects {
				if ctx.Err() != nil {
					return all, errors.New("interrupted")
				}
				// Each round starts with another subject, so that none always follows the same one.
				key := cell{row.name, subjects[(i+round)%len(subjects)]}
				if len(all[key]) < round || row.once && round > 0 {
					continue
				}
				s, err := b.measure(row, key.subject)
				if err != nil {
					failures = append(failures, fmt.Errorf("%s, %s: %w", row.name, key.subject, err))
					fmt.Fprintf(b.log, "round %d  %-9s  %-11s  failed\n", round+1, row.name, key.subject)
					continue
				}
				all[key] = append(all[key], s)
				fmt.Fprintf(b.log, "round %d  %-9s  %-11s  %s %s\n", round+1, row.name, key.subject, number(s[value]), row.unit)
			}
		}
	}
	return all, errors.Join(failures...)
}

// measure uses a new lab each time: no subject inherits another's sockets or conntrack entries.
func (b *bench) measure(row row, subject string) (s sample, err error) {
	err = lab.With(func(l *lab.Lab) (err error) {
		s, err = row.measure(b.newRig(l, row.name, subject))
		return err
	})
	return s, err
}

// raiseFileLimit raises the limit for this process and its children as far as it may, and returns it.
func raiseFileLimit() (int, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0, err
	}
	// Squid allocates for every descriptor that it could open, so more is not better.
	limit.Cur = min(limit.Max, 1<<16)
	return int(limit.Cur), syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}
