package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
)

type containerFlags struct{ image string }

func (f *containerFlags) register(*cobra.Command) {}

func (a *app) containerCommand() *cobra.Command {
	return &cobra.Command{Use: "container", Hidden: true}
}

func (a *app) startContainer(context.Context, *runOptions) (*box, error) {
	return nil, errors.ErrUnsupported
}

func (a *app) reclaimContainers(context.Context, string) error { return errors.ErrUnsupported }

func diagnoseEngine(context.Context) []finding { return nil }
