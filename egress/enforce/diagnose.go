package enforce

// A Finding is the outcome of trying one thing that enforcement needs.
type Finding struct {
	Name string
	Err  error  // nil if it works
	Fix  string // what to do if it does not
	// Optional is set if only a sidecar, or the truth of connect scans, depends on it.
	Optional bool
}

// Diagnose tries each kernel feature in a throw-away network namespace, and
// looks for other firewalls that would drop a workload's packets. It changes nothing.
func Diagnose() []Finding { return diagnose() }
