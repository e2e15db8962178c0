// Package pid1 is the first process of a sandbox, and the means to talk to it.
//
// That process holds the sandbox's namespaces, arranges its mounts, starts its
// commands and reaps their orphans. It ends when its parent does, however that
// happens, and the kernel then kills everything else in the sandbox.
//
// Commands cannot trace it, or reach its files through /proc, because it has
// capabilities that they lack. It is given no secret and no environment.
package pid1
