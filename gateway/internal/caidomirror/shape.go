package caidomirror

import (
	"context"
	"slices"
)

// A shape says which inputs of createRequest need the fields that Caido 0.58.2
// dropped. Caido's version labels do not predict it, so it is found by asking.
type shape struct {
	requestAlteration  bool
	responseAlteration bool
	responseSource     bool
}

const describeInputs = `query Inputs {
  request: __type(name: "CreateRequestInput") { inputFields { name } }
  response: __type(name: "CreateResponseInput") { inputFields { name } }
}`

// The trials are validated but, being skipped, create nothing.
const (
	tryWideInput = `mutation TryWide {
  __typename
  createRequest(input: {host: "", port: 80, isTls: false, method: "", path: "", query: "", raw: "", source: PLUGIN, alteration: NONE,
    response: {raw: "", statusCode: 200, roundtripTime: 0, source: PLUGIN, alteration: NONE}}) @skip(if: true) { id }
}`
	tryNarrowInput = `mutation TryNarrow {
  __typename
  createRequest(input: {host: "", port: 80, isTls: false, method: "", path: "", query: "", raw: "", source: PLUGIN,
    response: {raw: "", statusCode: 200, roundtripTime: 0}}) @skip(if: true) { id }
}`
)

func (c *client) findShape(ctx context.Context, version string) (shape, error) {
	type field struct{ Name string }
	var types struct {
		Request, Response *struct{ InputFields []field }
	}
	err := c.call(ctx, describeInputs, nil, &types)
	if err != nil && asRejection(err) == nil {
		return shape{}, err
	}
	if types.Request != nil && types.Response != nil {
		return shape{
			requestAlteration:  slices.Contains(types.Request.InputFields, field{"alteration"}),
			responseAlteration: slices.Contains(types.Response.InputFields, field{"alteration"}),
			responseSource:     slices.Contains(types.Response.InputFields, field{"source"}),
		}, nil
	}

	// Introspection is off, or there is no such input.
	if err := c.call(ctx, tryWideInput, nil, new(any)); asRejection(err) == nil {
		return shape{true, true, true}, err
	}
	if err := c.call(ctx, tryNarrowInput, nil, new(any)); asRejection(err) == nil {
		return shape{}, err
	}
	return shape{}, blockedf(stateUnsupported,
		"Caido %s cannot import requests, which takes 0.57 or later; to send live traffic through it instead, use --caido-proxy %s", version, c.base)
}

func (s shape) input(x *exchange) map[string]any {
	in := map[string]any{
		"host": x.Host, "port": x.Port, "isTls": x.IsTLS,
		"method": x.Method, "path": x.Path, "query": x.Query,
		"raw": nonNil(x.request), "source": source,
	}
	if s.requestAlteration {
		in["alteration"] = "NONE"
	}
	if x.Response.StatusCode == 0 {
		return in
	}
	response := map[string]any{"raw": nonNil(x.response), "statusCode": x.Response.StatusCode, "roundtripTime": x.Response.RoundtripTime}
	if s.responseAlteration {
		response["alteration"] = "NONE"
	}
	if s.responseSource {
		response["source"] = source
	}
	in["response"] = response
	return in
}

// nonNil keeps an empty Blob from being encoded as null.
func nonNil(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}
