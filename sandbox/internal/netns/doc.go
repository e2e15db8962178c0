// Package netns wires up a sandbox's network namespace and looks into it.
package netns
