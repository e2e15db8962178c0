// Package flows finds and ends a gateway's flows in the connection table of Linux.
package flows
