package httpql

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An Error is a fault in a query.
type Error struct {
	Query          string
	Offset, Length int // in characters
	Problem        string
	Corrected      string // a valid query that is probably what was meant, if one was found
}

// Error returns the problem, the query with the place marked, and the correction.
func (e *Error) Error() string {
	const reach = 100 // characters shown on each side of the fault
	query := []rune(oneLine(e.Query))
	from, to := max(e.Offset-reach, 0), min(e.Offset+reach, len(query))
	text := fmt.Sprintf("bad query at character %d: %s\n  %s\n  %s%s", e.Offset+1, oneLine(e.Problem),
		string(query[from:to]), strings.Repeat(" ", e.Offset-from), strings.Repeat("^", max(min(e.Length, reach), 1)))
	if e.Corrected == "" {
		return text + "\n" + `a query looks like: req.host.eq:"example.com" AND resp.code.gte:400`
	}
	return text + "\ntry: " + strings.Map(func(r rune) rune {
		if r == '\n' { // it may end a comment
			return r
		}
		return printable(r)
	}, e.Corrected)
}

func oneLine(s string) string { return strings.Map(printable, s) }

func printable(r rune) rune {
	if unicode.IsControl(r) {
		return ' '
	}
	return r
}

// A span is a range of bytes in a query.
type span struct{ start, end int }

// A fault is the first thing wrong with a query, and the edit that may mend it.
type fault struct {
	at      span
	problem string

	mendable bool
	old      span
	new      string
}

func (s span) faultf(format string, args ...any) *fault {
	return &fault{at: s, problem: fmt.Sprintf(format, args...)}
}

func (f *fault) replace(text string) *fault { return f.edit(f.at, text) }

func (f *fault) edit(old span, text string) *fault {
	f.mendable, f.old, f.new = true, old, text
	return f
}

// explain mends one fault after another, and offers the result only if it is valid.
func explain(query string, bad *fault) *Error {
	const maxEdits = 24
	e := &Error{
		Query:   query,
		Offset:  utf8.RuneCountInString(query[:bad.at.start]),
		Length:  utf8.RuneCountInString(query[bad.at.start:bad.at.end]),
		Problem: bad.problem,
	}
	for i := 0; i < maxEdits && bad.mendable; i++ {
		query = query[:bad.old.start] + bad.new + query[bad.old.end:]
		if _, bad = compile(query); bad == nil {
			e.Corrected = strings.TrimSpace(query)
			break
		}
	}
	return e
}
