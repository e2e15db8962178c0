package httpql

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// These limits bound the parser's recursion and keep the SQL made from a query
// within SQLite's own limit on the depth of an expression.
const (
	maxLength  = 64 << 10
	maxNesting = 64
	maxClauses = 500
)

// Parse parses a query and checks its values. Presets are replaced by what they
// stand for. The error is an [*Error].
func Parse(query string) (Expr, error) {
	expr, bad := compile(query)
	if bad != nil {
		return nil, explain(query, bad)
	}
	return expr, nil
}

func compile(query string) (Expr, *fault) {
	expr, bad := parse(query)
	if bad != nil {
		return nil, bad
	}
	return expandPresets(expr)
}

func expandPresets(expr Expr) (Expr, *fault) {
	if group, ok := expr.(*Group); ok {
		for i, operand := range group.Operands {
			expanded, bad := expandPresets(operand)
			if bad != nil {
				return nil, bad
			}
			group.Operands[i] = expanded
		}
		return group, nil
	}
	c := expr.(*Clause)
	if c.Field != "preset" {
		return c, nil
	}
	extensions, ok := presets[strings.ReplaceAll(strings.ToLower(c.Text), " ", "-")]
	if !ok {
		return nil, unknownValue(c, lookup("preset"))
	}
	return compile(`req.ext.nregex:/(?i)^\.(` + strings.Join(extensions, "|") + `)$/`)
}

type parser struct {
	src     string
	pos     int
	depth   int
	clauses int
}

func parse(query string) (Expr, *fault) {
	if len(query) > maxLength {
		return nil, span{0, 0}.faultf("the query is longer than %d bytes", maxLength)
	}
	for i, r := range query {
		if r == utf8.RuneError && !strings.HasPrefix(query[i:], "\uFFFD") {
			return nil, span{i, i + 1}.faultf("the query is not UTF-8")
		}
	}
	p := &parser{src: query}
	p.accept("\uFEFF")
	expr, bad := p.query()
	if bad == nil && p.pos < len(p.src) {
		bad = span{p.pos, p.pos + 1}.faultf("this parenthesis closes nothing").replace("")
	}
	return expr, bad
}

// query reads up to a closing parenthesis or the end.
func (p *parser) query() (Expr, *fault) {
	if p.skipSpace(); p.atEnd() {
		return &Group{}, nil
	}
	var either, all []Expr
	for {
		operand, bad := p.operand()
		if bad != nil {
			return nil, bad
		}
		all = append(all, operand)
		after := p.pos
		if p.skipSpace(); p.atEnd() {
			return join(true, append(either, join(false, all))), nil
		}
		word, at := p.take(isLetter)
		switch word {
		case "or", "OR":
			either, all = append(either, join(false, all)), nil
		case "and", "AND":
		default:
			return nil, p.missingLogic(after, at)
		}
		if p.skipSpace(); p.atEnd() {
			return nil, at.faultf("%s needs a clause after it", word).edit(span{after, at.end}, "")
		}
	}
}

func join(or bool, operands []Expr) Expr {
	if len(operands) == 1 {
		return operands[0]
	}
	return &Group{Or: or, Operands: operands}
}

func (p *parser) operand() (Expr, *fault) {
	start := p.pos
	if p.clauses++; p.clauses > maxClauses {
		return nil, span{start, start}.faultf("the query has more than %d clauses and groups", maxClauses)
	}
	switch {
	case p.accept("("):
		if p.depth++; p.depth > maxNesting {
			return nil, span{start, p.pos}.faultf("parentheses nest more than %d deep", maxNesting)
		}
		expr, bad := p.query()
		if p.depth--; bad == nil && !p.accept(")") {
			bad = span{start, start + 1}.faultf("this parenthesis is never closed").edit(span{p.pos, p.pos}, ")")
		}
		return expr, bad
	case p.peek(`"`):
		text, bad := p.quoted()
		in := func(field string) Expr { return &Clause{Field: field, Op: Cont, Text: text, written: Quote(text)} }
		return &Group{Or: true, Operands: []Expr{in("req.raw"), in("resp.raw")}}, bad
	case p.peek("/*"):
		return nil, p.openComment()
	}
	return p.clause()
}

func (p *parser) clause() (Expr, *fault) {
	start := p.pos
	c := &Clause{}
	name, at := p.take(isNameByte)
	field, op := lookup(name), "eq"

	if (name == "req.header" || name == "resp.header") && p.accept("[") {
		header, bad := p.headerName()
		if bad != nil {
			return nil, bad
		}
		field, c.Header = Field{Name: name, Type: Text}, header
		if op, at = p.take(isNameByte); !strings.HasPrefix(op, ".") {
			return nil, p.missingOperator(field, at)
		}
		op, at.start = op[1:], at.start+1
	} else if field.Name == "" {
		dot := strings.LastIndexByte(name, '.')
		if field = lookup(name[:max(dot, 0)]); field.Name == "" || field.Type == Name {
			return nil, p.unknownField(at)
		}
		op, at.start = name[dot+1:], start+dot+1
	} else if !takesShorthand(field) || !p.peek(":") {
		return nil, p.missingOperator(field, span{p.pos, p.pos})
	}

	if field.Type != Name && !slices.Contains(field.Type.Operators(), op) {
		return nil, p.unknownOperator(field, op, at)
	}
	if !p.accept(":") {
		return nil, p.missingColon()
	}
	c.Field, c.Negated, c.Op = field.Name, op[0] == 'n', Op(strings.TrimPrefix(op, "n"))
	if op == "ne" {
		c.Op = Eq
	}
	return c, p.value(c, field)
}

// takesShorthand reports whether FIELD:VALUE stands for FIELD.eq:VALUE.
func takesShorthand(f Field) bool { return f.Type == Name || strings.HasPrefix(f.Name, "row.") }

func (p *parser) headerName() (string, *fault) {
	if !p.peek(`"`) {
		name, at := p.take(func(c byte) bool { return c != ']' && !isSpace(c) })
		return "", at.faultf("a header's name needs double quotes").replace(Quote(strings.Trim(name, "'")))
	}
	start := p.pos
	name, bad := p.quoted()
	switch {
	case bad != nil:
		return "", bad
	case name == "":
		return "", span{start, p.pos}.faultf("the header's name is empty")
	case !p.accept("]"):
		return "", span{p.pos, p.pos}.faultf("expected ] after the header's name").replace("]")
	}
	return name, nil
}

// skipSpace passes white space and comments. It stops at a comment with no end.
func (p *parser) skipSpace() {
	for {
		p.take(isSpace)
		switch {
		case p.peek("//"):
			p.take(func(c byte) bool { return c != '\n' })
		case p.peek("/*") && strings.Contains(p.src[p.pos+2:], "*/"):
			p.pos += 2 + strings.Index(p.src[p.pos+2:], "*/") + 2
		default:
			return
		}
	}
}

func (p *parser) atEnd() bool { return p.pos == len(p.src) || p.peek(")") }

func (p *parser) peek(s string) bool { return strings.HasPrefix(p.src[p.pos:], s) }

func (p *parser) accept(s string) bool {
	if !p.peek(s) {
		return false
	}
	p.pos += len(s)
	return true
}

func (p *parser) take(wanted func(byte) bool) (string, span) {
	start := p.pos
	for p.pos < len(p.src) && wanted(p.src[p.pos]) {
		p.pos++
	}
	return p.src[start:p.pos], span{start, p.pos}
}

func isSpace(c byte) bool    { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }
func isLetter(c byte) bool   { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
func isDigit(c byte) bool    { return '0' <= c && c <= '9' }
func isNameByte(c byte) bool { return isLetter(c) || isDigit(c) || c == '_' || c == '.' }
func isWordByte(c byte) bool { return !isSpace(c) && c != ')' }
