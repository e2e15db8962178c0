// Package control holds each operation on a gateway, written once: [Traffic]
// for its records and [Egress] for its policy. The CLI, the JSON API, the MCP
// server and the Caido API only translate to these.
//
// An error that the caller can mend is an [*api.Error].
package control
