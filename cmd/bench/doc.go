// Command bench measures outlatch beside its peers in a sealed network, and
// soaks it under mixed traffic. It needs Linux and root. docs/performance.md
// describes the method.
package main
