// Package httpql parses HTTPQL, Caido's query language, with outlatch's own
// fields added. What a field refers to is up to the caller; what an operator
// means is settled here.
package httpql

import (
	"encoding/json"
	"regexp"
	"strings"
	"time"
)

// An Expr is a [*Group] or a [*Clause]. Its String method returns a query with
// the same meaning, in which every grouping is spelled out.
type Expr interface {
	String() string
	expr()
}

// A Group joins expressions with AND or with OR. An empty one is no condition
// at all: alone it matches everything, and as an operand it is ignored.
type Group struct {
	Or       bool
	Operands []Expr
}

// An Op is an operator without its negation.
type Op string

// The operators.
const (
	Eq    Op = "eq"
	Cont  Op = "cont"
	Like  Op = "like"
	Regex Op = "regex"
	Gt    Op = "gt"
	Gte   Op = "gte"
	Lt    Op = "lt"
	Lte   Op = "lte"
)

// A Clause tests one field.
type Clause struct {
	Field   string // its full name, as in [Fields]
	Header  string // the name in brackets, for req.header and resp.header
	Op      Op
	Negated bool

	// The value is in the member that suits the field's type.
	Text   string
	Number int64
	Time   time.Time
	Bool   bool

	pattern *regexp.Regexp // for Like and Regex
	written string         // the value in its normal spelling
	value   span
}

// Value returns the clause's value as a string, a bool or an int64, which for a
// date counts microseconds since 1970.
func (c *Clause) Value() any {
	switch lookup(c.Field).Type {
	case Integer:
		return c.Number
	case Date:
		return c.Time.UnixMicro()
	case Boolean:
		return c.Bool
	}
	return c.Text
}

func (*Group) expr()  {}
func (*Clause) expr() {}

func (g *Group) String() string {
	if len(g.Operands) == 0 {
		return "()"
	}
	word := " and "
	if g.Or {
		word = " or "
	}
	var b strings.Builder
	b.WriteString(strings.Repeat("(", len(g.Operands)-1) + g.Operands[0].String())
	for _, operand := range g.Operands[1:] {
		b.WriteString(word + operand.String() + ")")
	}
	return b.String()
}

func (c *Clause) String() string {
	name, op := c.Field, string(c.Op)
	switch {
	case lookup(name).Type == Name:
		return name + ":" + c.written
	case c.Header != "":
		name += "[" + Quote(c.Header) + "]"
	}
	switch {
	case c.Negated && c.Op == Eq:
		op = "ne"
	case c.Negated:
		op = "n" + op
	}
	return name + "." + op + ":" + c.written
}

// Quote returns s as an HTTPQL string.
func Quote(s string) string {
	var b strings.Builder
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(s) // a string always encodes
	return strings.TrimSuffix(b.String(), "\n")
}
