package enforce

import (
	"fmt"
	"runtime"
)

func attach(e *Enforcer) (kernel, error) {
	return nil, fmt.Errorf("the %s topology is not built yet on %s: use the explicit proxy or a container", e.cfg.Topology, runtime.GOOS)
}

func diagnose() []Finding {
	return []Finding{{
		Name: "kernel enforcement",
		Err:  fmt.Errorf("it is not built yet on %s", runtime.GOOS),
		Fix:  "use 'outlatch serve' as an explicit proxy, or 'outlatch run --image'",
	}}
}
