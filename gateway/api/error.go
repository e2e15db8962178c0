// Package api holds the JSON types of a gateway's /api/v1 and a client for it.
package api

import (
	"fmt"
	"net/http"
)

// An Error is a failed operation. Status is 400 when the input was at fault,
// 404 for an unknown id and 409 when the gateway's state forbids the operation.
type Error struct {
	Status  int    `json:"status"`
	Message string `json:"message"`
	// Query places the fault when it is in an HTTPQL query.
	Query *QueryError `json:"query,omitempty"`
	// Terms lists the patterns of a scope that were refused.
	Terms []string `json:"terms,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// GetStatus returns the HTTP status that the error is served with.
func (e *Error) GetStatus() int { return e.Status }

// Invalidf returns an [Error] that blames the caller's input.
func Invalidf(format string, args ...any) error {
	return &Error{Status: http.StatusBadRequest, Message: fmt.Sprintf(format, args...)}
}
