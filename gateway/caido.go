package gateway

import "context"

// CaidoOptions connect a gateway to Caido.
type CaidoOptions struct{}

type caido struct{}

// checkCaido validates the options and [caido].
func (g *Gateway) checkCaido() error { return nil }

// wireCaido completes g.proxyConf, before the proxy is made.
func (g *Gateway) wireCaido() error { return nil }

// runCaido follows the store. ctx ends once the store has flushed its last record.
func (g *Gateway) runCaido(context.Context) error { return nil }

func (g *Gateway) caidoInputs(*Inputs) {}
