package sandbox

// Init takes over, and does not return, in the processes that a sandbox starts
// from this program's own executable. Call it first in main.
func Init() {}
