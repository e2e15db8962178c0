// Package thread runs code that changes what Linux keeps for each thread, such
// as namespaces and credentials, without the change reaching other goroutines.
package thread
