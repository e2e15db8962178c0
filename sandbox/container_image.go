package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/outlatch/outlatch/sandbox/internal/docker"
	"github.com/outlatch/outlatch/sandbox/internal/selfimage"
	"github.com/outlatch/outlatch/sandbox/internal/wire"
)

const (
	// labelMade marks the images that are made from our executable. They stay,
	// as a cache, until a later one finds them unused and older than imageLife.
	labelMade = "outlatch.made"
	imageLife = 7 * 24 * time.Hour
)

func (c *Container) findImage(ctx context.Context, ref string, pull PullPolicy) (docker.Image, error) {
	image, err := c.engine.Image(ctx, ref)
	missing := errors.Is(err, docker.ErrNoImage)
	switch {
	case err != nil && !missing:
		return image, fmt.Errorf("image %q: %w", ref, err)
	case missing && pull == PullNever:
		return image, fmt.Errorf("the Docker engine has no image %q; build or pull it first", ref)
	case !missing && pull != PullAlways:
		return image, nil
	}
	task := "pulling " + ref
	c.spec.Progress(task, 0, 0)
	err = c.engine.Pull(ctx, ref, func(done, total int64) { c.spec.Progress(task, done, total) })
	c.spec.Progress("", 0, 0)
	if err != nil {
		return image, fmt.Errorf("%s: %w; check the name, and if the image needs a login, run `docker pull %s` first", task, err, ref)
	}
	return c.engine.Image(ctx, ref)
}

// gatewayImage returns the id of the image for the gateway and the holder.
func (c *Container) gatewayImage(ctx context.Context) (string, error) {
	if ref := c.spec.Gateway.Image; ref != "" {
		image, err := c.findImage(ctx, ref, PullMissing)
		return image.ID, err
	}
	if err := canMakeImage(c.engine); err != nil {
		return "", err
	}
	self, err := selfimage.Find()
	if err != nil {
		return "", fmt.Errorf("making the gateway's image: %w", err)
	}
	digest, err := self.Digest()
	if err != nil {
		return "", err
	}
	ref := "outlatch-gateway:" + digest
	if image, err := c.engine.Image(ctx, ref); !errors.Is(err, docker.ErrNoImage) {
		return image.ID, err
	}
	c.engine.PruneImages(ctx, labelMade, time.Now().Add(-imageLife))
	instructions := []string{fmt.Sprintf("ENTRYPOINT [%q]", selfimage.Program), "LABEL " + labelMade + "=" + digest}
	for _, pair := range self.Env() {
		instructions = append(instructions, "ENV "+pair)
	}
	r, w := io.Pipe()
	defer r.Close()
	c.group.Go(func() { w.CloseWithError(self.WriteTar(w, wire.Dir)) })
	if err := c.engine.Import(ctx, ref, r, instructions); err != nil {
		return "", fmt.Errorf("making the gateway's image: %w", err)
	}
	image, err := c.engine.Image(ctx, ref)
	return image.ID, err
}

func canMakeImage(engine *docker.Engine) error {
	if runtime.GOOS == "linux" && runtime.GOARCH == engine.Architecture {
		return nil
	}
	return fmt.Errorf("this outlatch is for %s/%s and cannot run on the linux/%s engine; build an image with containers/gateway/build.sh and name it with --gateway-image",
		runtime.GOOS, runtime.GOARCH, engine.Architecture)
}
