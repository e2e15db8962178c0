package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
)

// ErrNoImage means that the engine does not have an image.
var ErrNoImage = errors.New("the Docker engine has no such image")

// An Image is what an image says about how to run it.
type Image struct {
	ID                   string
	User                 string
	Env, Entrypoint, Cmd []string
}

// Image describes an image that the engine has.
func (e *Engine) Image(ctx context.Context, ref string) (Image, error) {
	found, err := e.api.ImageInspect(ctx, ref)
	if errdefs.IsNotFound(err) {
		return Image{}, ErrNoImage
	}
	if err != nil {
		return Image{}, err
	}
	img := Image{ID: found.ID}
	if c := found.Config; c != nil {
		img.User, img.Env, img.Entrypoint, img.Cmd = c.User, c.Env, c.Entrypoint, c.Cmd
	}
	return img, nil
}

// Pull fetches an image, without credentials. It reports the bytes of the
// layers known so far, so the total grows.
func (e *Engine) Pull(ctx context.Context, ref string, progress func(done, total int64)) error {
	body, err := e.api.ImagePull(ctx, ref, image.PullOptions{})
	if err != nil {
		return err
	}
	defer body.Close()
	return follow(body, progress)
}

// Import makes an image from a tar archive of its files and Dockerfile instructions.
func (e *Engine) Import(ctx context.Context, ref string, files io.Reader, instructions []string) error {
	body, err := e.api.ImageImport(ctx, image.ImportSource{Source: files, SourceName: "-"}, ref, image.ImportOptions{Changes: instructions})
	if err != nil {
		return err
	}
	defer body.Close()
	return follow(body, func(int64, int64) {})
}

// PruneImages removes the images with a label that were made before a time,
// unless a container uses them.
func (e *Engine) PruneImages(ctx context.Context, label string, before time.Time) {
	images, _ := e.api.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("label", label))})
	for _, img := range images {
		if img.Created < before.Unix() {
			_, _ = e.api.ImageRemove(ctx, img.ID, image.RemoveOptions{})
		}
	}
}

// follow reads a stream of progress messages. A failure arrives as one of
// them, after the engine has already answered 200.
func follow(body io.Reader, progress func(done, total int64)) error {
	type layer struct{ Current, Total int64 }
	layers := map[string]layer{}
	for decoder := json.NewDecoder(body); ; {
		var m struct {
			ID, Status     string
			ProgressDetail layer
			ErrorDetail    *struct{ Message string }
		}
		switch err := decoder.Decode(&m); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("reading the engine's progress: %w", err)
		case m.ErrorDetail != nil:
			return errors.New(m.ErrorDetail.Message)
		case m.Status == "Downloading":
			layers[m.ID] = m.ProgressDetail
		case m.Status == "Download complete":
			layers[m.ID] = layer{layers[m.ID].Total, layers[m.ID].Total}
		default:
			continue
		}
		var sum layer
		for _, l := range layers {
			sum.Current += l.Current
			sum.Total += l.Total
		}
		progress(sum.Current, sum.Total)
	}
}
