package caidoapi

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/graph-gophers/graphql-go"
)

var errOutputOnly = errors.New("no argument has this type")

// A blob is standard base64.
type blob []byte

func (blob) ImplementsGraphQLType(name string) bool { return name == "Blob" }

func (b *blob) UnmarshalGraphQL(input any) (err error) {
	text, ok := input.(string)
	if *b, err = base64.StdEncoding.DecodeString(text); !ok || err != nil {
		return errors.New("a Blob is a string in standard base64")
	}
	return nil
}

type port uint16

func (port) ImplementsGraphQLType(name string) bool { return name == "Port" }

func (p *port) UnmarshalGraphQL(input any) error {
	n, err := strconv.ParseUint(fmt.Sprint(input), 10, 16)
	if err != nil || n == 0 {
		return errors.New("a Port is a number from 1 to 65535")
	}
	*p = port(n)
	return nil
}

// A timestamp counts milliseconds since the epoch.
type timestamp int64

func (timestamp) ImplementsGraphQLType(name string) bool { return name == "Timestamp" }
func (*timestamp) UnmarshalGraphQL(any) error            { return errOutputOnly }

type dateTime struct{ time.Time }

func (dateTime) ImplementsGraphQLType(name string) bool { return name == "DateTime" }
func (*dateTime) UnmarshalGraphQL(any) error            { return errOutputOnly }

func (t dateTime) MarshalJSON() ([]byte, error) {
	return t.UTC().Truncate(time.Millisecond).MarshalJSON()
}

type tokenText string

func (tokenText) ImplementsGraphQLType(name string) bool { return name == "Token" }
func (*tokenText) UnmarshalGraphQL(any) error            { return errOutputOnly }

func formatID(n int64) graphql.ID { return graphql.ID(strconv.FormatInt(n, 10)) }

// parseID returns -1, which nothing has, for what is not an id.
func parseID(id graphql.ID) int64 {
	n, err := strconv.ParseInt(string(id), 10, 64)
	if err != nil || n < 1 {
		return -1
	}
	return n
}

// clamp fits a count into GraphQL's Int.
func clamp(n int64) int32 { return int32(min(n, math.MaxInt32)) }

func valueOf[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
