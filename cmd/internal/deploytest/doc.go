// Package deploytest holds the tests of the files under deploy/. They are kept
// apart from the other end-to-end tests, which need not link Kubernetes' types.
package deploytest
