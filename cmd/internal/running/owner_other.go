//go:build !unix

package running

func adopt(string) {}
