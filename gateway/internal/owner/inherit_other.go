//go:build !unix

package owner

// Inherit does nothing here, where files inherit their folder's access rules.
func Inherit(string) error { return nil }
