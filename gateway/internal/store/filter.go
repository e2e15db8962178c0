package store

import (
	"context"
	"slices"
	"strings"

	"github.com/outlatch/outlatch/gateway/internal/httpql"
)

// A Filter picks records. The zero value picks all.
type Filter struct {
	Query   httpql.Expr
	Kind    string
	Sandbox *string
	// Hosts is given a record's host name and its address; either may be empty.
	Hosts func(name, address string) bool
}

// CROSS JOIN keeps records as the outer loop, so that rows come in index order.
const fromRecords = " FROM records r CROSS JOIN traits t ON t.id = r.traits WHERE "

const (
	hostColumn = "iif(t.host = '', t.address, t.host)"
	extColumn  = "extension(CAST(r.path AS BLOB))"
)

func ifHTTP(column string) string     { return "iif(t.kind = 'http', " + column + ", NULL)" }
func ifAnswered(column string) string { return "iif(r.status IS NULL, NULL, " + column + ")" }

// columns maps the fields that the index holds to SQL. A field that a record
// lacks is NULL, so that no clause on it matches, negated or not.
var columns = map[string]string{
	"req.host": hostColumn, "req.port": "nullif(t.port, 0)", "req.created_at": "+r.time",
	"req.method": ifHTTP("t.method"), "req.path": ifHTTP("r.path"), "req.query": ifHTTP("r.query"),
	"req.ext": ifHTTP(extColumn), "req.tls": ifHTTP("t.tls"), "req.len": ifHTTP("r.request_size"),
	"resp.code": "r.status", "resp.len": ifAnswered("r.response_size"), "resp.roundtrip": ifAnswered("r.duration / 1000"),
	"row.id": "r.id", "row.kind": "t.kind", "row.verdict": "t.verdict", "row.rule": "t.rule", "row.reason": "t.reason",
	"row.sandbox": "t.sandbox", "row.out_of_band": "(t.kind = 'raw')", "row.address": "t.address",
	"row.protocol": "t.protocol", "row.error": "t.error", "source": "t.source",
}

var comparisons = map[httpql.Op]string{httpql.Eq: " = ?", httpql.Gt: " > ?", httpql.Gte: " >= ?", httpql.Lt: " < ?", httpql.Lte: " <= ?"}

// A condition is a WHERE clause. Every value in it is a parameter.
type condition struct {
	sql  string
	args []any
}

func (c condition) and(sql string, args ...any) condition {
	return condition{c.sql + " AND " + sql, slices.Concat(c.args, args)}
}

// A search is a filter made ready to run, one statement at a time. It must be closed.
type search struct {
	condition
	probes   *probes
	handles  []int64
	messages messageCache
	// cancelled stops a search of messages, which can take long between two matches.
	cancelled func() error

	// The clauses that all matches pass and that records_by_site can serve.
	site      condition
	oneStatus bool
}

func (s *Store) search(ctx context.Context, f Filter) *search {
	q := &search{condition: condition{sql: "true"}, probes: s.probes, cancelled: ctx.Err}
	q.messages.reader.folder = s.folder
	if f.Kind != "" {
		q.condition = q.and("t.kind = ?", f.Kind)
	}
	if f.Sandbox != nil {
		q.condition = q.and("t.sandbox = ?", *f.Sandbox)
	}
	if f.Hosts != nil {
		q.condition = q.and("r.traits IN (SELECT id FROM traits WHERE probe(?, CAST(host AS BLOB), CAST(address AS BLOB)))", q.hostProbe(f.Hosts))
	}
	if c := q.translate(f.Query); c.sql != "" {
		q.condition = q.and(c.sql, c.args...)
	}

	required := conjuncts(f.Query)
	for _, c := range required {
		if c.Field == "req.host" && c.Op == httpql.Eq && !c.Negated {
			q.site = condition{"r.site = ?", []any{siteOf(c.Text)}}
		}
	}
	for _, c := range required {
		if q.site.sql != "" && c.Field == "resp.code" && !c.Negated {
			q.site = q.site.and("r.status"+comparisons[c.Op], c.Number)
			q.oneStatus = q.oneStatus || c.Op == httpql.Eq
		}
	}
	return q
}

// unordered returns the condition for a statement that visits every match.
func (q *search) unordered() condition {
	if q.site.sql == "" {
		return q.condition
	}
	return q.and(q.site.sql, q.site.args...)
}

// conjuncts returns the clauses that every match of expr passes.
func conjuncts(expr httpql.Expr) (clauses []*httpql.Clause) {
	switch expr := expr.(type) {
	case *httpql.Clause:
		return append(clauses, expr)
	case *httpql.Group:
		for _, operand := range expr.Operands {
			if !expr.Or {
				clauses = append(clauses, conjuncts(operand)...)
			}
		}
	}
	return clauses
}

// translate returns the SQL for expr, which is empty if expr asks nothing.
func (q *search) translate(expr httpql.Expr) condition {
	if clause, ok := expr.(*httpql.Clause); ok {
		return q.translateClause(clause)
	}
	group, _ := expr.(*httpql.Group)
	if group == nil {
		return condition{}
	}
	// SQLite stops at the first operand that decides, so those that read messages go last.
	var cheap, costly []condition
	for _, operand := range group.Operands {
		if c := q.translate(operand); strings.Contains(c.sql, messageCall) {
			costly = append(costly, c)
		} else if c.sql != "" {
			cheap = append(cheap, c)
		}
	}
	var terms []string
	var args []any
	for _, c := range append(cheap, costly...) {
		terms, args = append(terms, c.sql), append(args, c.args...)
	}
	switch {
	case len(terms) == 0:
		return condition{}
	case group.Or:
		return condition{"(" + strings.Join(terms, " OR ") + ")", args}
	}
	return condition{"(" + strings.Join(terms, " AND ") + ")", args}
}

const messageCall = "probe(?, t.segment, r.start, r.length)"

func (q *search) translateClause(c *httpql.Clause) condition {
	column, indexed := columns[c.Field]
	var test condition
	switch {
	case !indexed && strings.HasPrefix(c.Field, "resp."):
		return condition{"(r.status IS NOT NULL AND " + messageCall + ")", []any{q.messageProbe(c)}}
	case !indexed:
		return condition{"(t.kind = 'http' AND " + messageCall + ")", []any{q.messageProbe(c)}}
	case c.Op == httpql.Cont:
		test = condition{"instr(lower(" + column + "), ?) > 0", []any{string(httpql.LowerASCII([]byte(c.Text)))}}
	case c.Op == httpql.Like || c.Op == httpql.Regex:
		test = condition{"probe(?, CAST(" + column + " AS BLOB))", []any{q.textProbe(c)}}
	default:
		test = condition{column + comparisons[c.Op], []any{c.Value()}}
	}
	if c.Negated {
		test.sql = "NOT (" + test.sql + ")"
	}
	return test
}
