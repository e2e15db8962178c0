package httpql

import (
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Words that people and models bring from other query languages.
var (
	fieldSynonyms = map[string]string{
		"status": "resp.code", "status_code": "resp.code", "statuscode": "resp.code",
		"length": "len", "size": "len", "url": "req.path", "uri": "req.path", "extension": "req.ext",
		"domain": "req.host", "hostname": "req.host", "ip": "row.address", "is_tls": "req.tls", "https": "req.tls",
		"time": "req.created_at", "timestamp": "req.created_at", "duration": "resp.roundtrip", "response_time": "resp.roundtrip",
		"header": "header.value", "headers": "header.value",
	}
	operatorSynonyms = map[string]string{
		"contains": "cont", "includes": "cont", "has": "cont", "not_contains": "ncont", "notcont": "ncont",
		"equals": "eq", "is": "eq", "neq": "ne", "not": "ne", "ge": "gte", "le": "lte",
		"match": "regex", "matches": "regex", "re": "regex", "after": "gt", "before": "lt",
		"=": "eq", "==": "eq", ":": "eq", "!=": "ne", "<>": "ne", ">": "gt", ">=": "gte", "<": "lt", "<=": "lte",
		"~": "regex", "=~": "regex", "!~": "nregex",
	}
	opposites = map[string]string{
		"eq": "ne", "ne": "eq", "cont": "ncont", "ncont": "cont", "like": "nlike", "nlike": "like",
		"regex": "nregex", "nregex": "regex", "gt": "lte", "lte": "gt", "lt": "gte", "gte": "lt",
	}

	infixOperator = regexp.MustCompile(`^\s*(?::?([=!<>~]+)|(:)|\s([A-Za-z_]+)[\s:])\s*`)
	negation      = regexp.MustCompile(`^(?i:not\s+|[!-]\s*)(?:([\w.]+(?:\[[^\]]*\])?\.)(\w+):|(\w+):)?`)
	foreignLogic  = regexp.MustCompile(`^(?i:(and\b|&&?|,)|(or\b|\|\|?))\s*`)
)

func (p *parser) unknownField(at span) *fault {
	p.pos = at.start
	rest, name := p.src[at.start:], p.src[at.start:at.end]
	if m := negation.FindStringSubmatch(rest); m != nil {
		whole := span{at.start, at.start + len(m[0])}
		bad := whole.faultf("there is no NOT: use the opposite operator (ne, ncont, nlike, nregex)")
		if m[3] != "" {
			return bad.replace(m[3] + ".ne:")
		} else if opposite := opposites[m[2]]; opposite != "" {
			return bad.replace(m[1] + opposite + ":")
		}
		return bad
	}
	if m := foreignLogic.FindString(rest); m != "" {
		return span{at.start, at.start + len(m)}.faultf("%s needs a clause before it", strings.TrimSpace(m)).replace("")
	}
	if bad := p.gapInClause(at); bad != nil {
		return bad
	}
	if header := strings.TrimSuffix(strings.ToLower(name), "s"); strings.HasSuffix(header, ".header") && strings.HasPrefix(p.src[at.end:], "[") {
		return at.faultf("unknown field %s", name).replace(namespaceOf(header) + ".header")
	}
	if bare := strings.TrimSuffix(name, ".eq"); lookup(bare).Type == Name {
		return at.faultf("%s takes no operator", bare).replace(bare)
	}

	compared := infixOperator.FindStringSubmatch(p.src[at.end:])
	isClause := compared != nil && !strings.HasPrefix(p.src[at.end:], "://")
	if isClause && compared[3] != "" {
		word := strings.ToLower(compared[3])
		isClause = word == "in" || opposites[word] != "" || operatorSynonyms[word] != ""
	}
	if fixed := nearestClause(name); fixed != "" && fixed != name && (isClause || strings.Contains(name, ".")) {
		return at.faultf("unknown field %s", name).replace(fixed)
	}
	if isClause && name != "" {
		names := make([]string, len(fields))
		for i, f := range fields {
			names[i] = f.Name
		}
		return at.faultf("unknown field %s; the fields are %s", name, strings.Join(names, ", "))
	}
	text, word := p.looseText()
	return word.faultf("expected a clause; text to search for needs double quotes").replace(Quote(text))
}

// gapInClause reports space or a comment after the dot that ends at.
func (p *parser) gapInClause(at span) *fault {
	if !strings.HasSuffix(p.src[:at.end], ".") {
		return nil
	}
	ahead := parser{src: p.src, pos: at.end}
	if ahead.skipSpace(); ahead.pos == at.end || ahead.atEnd() {
		return nil
	}
	return span{at.end, ahead.pos}.faultf("no space or comment may stand inside a clause").replace("")
}

// nearestClause guesses at FIELD or FIELD.OPERATOR, and returns "" if it cannot.
func nearestClause(name string) string {
	name = strings.ToLower(name)
	if field := nearestField(name); field != "" {
		return field
	}
	if dot := strings.LastIndexByte(name, '.'); dot > 0 {
		if field := nearestField(name[:dot]); field != "" {
			return field + name[dot:]
		}
	}
	return ""
}

func nearestField(name string) string {
	namespace := namespaceOf(name)
	leaf := name
	if first, rest, ok := strings.Cut(name, "."); ok {
		if nearest(first, []string{"req", "request", "resp", "response", "row", "http"}) == "" {
			return ""
		}
		leaf = rest
	}
	var leaves []string
	for _, f := range fields {
		if _, rest, ok := strings.Cut(f.Name, "."); ok {
			leaves = append(leaves, rest)
		}
	}
	for _, guess := range []string{fieldSynonyms[leaf], leaf, nearest(leaf, leaves)} {
		for _, prefix := range []string{"", namespace + ".", "req.", "resp."} {
			if f := lookup(prefix + guess); f.Name != "" {
				return f.Name
			}
		}
	}
	return ""
}

func namespaceOf(name string) string {
	if strings.HasPrefix(name, "res") {
		return "resp"
	}
	return "req"
}

// nearest returns the choice that word is a likely misspelling of, or "".
func nearest(word string, choices []string) string {
	best, least := "", 3
	if len(word) < 4 {
		least = 2
	}
	letters := func(s string) string { return string(slices.Sorted(slices.Values([]byte(s)))) }
	for _, choice := range choices {
		if len(word) == len(choice) && letters(word) == letters(choice) {
			return choice
		}
		if len(word) > len(choice)+least || strings.Count(word, ".") != strings.Count(choice, ".") {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(word), choice); d < least {
			best, least = choice, d
		}
	}
	return best
}

func (p *parser) missingOperator(field Field, at span) *fault {
	bad := at.faultf("%s needs an operator (%s), a colon and a value", field.Name, strings.Join(field.Type.Operators(), ", "))
	if field.Type == Name {
		bad = at.faultf("%s needs a colon and a value, as in %[1]s:%s", field.Name, sampleValue(field))
	}
	m := infixOperator.FindStringSubmatch(p.src[at.start:])
	if m == nil {
		return bad
	}
	op := strings.ToLower(m[1] + m[2] + m[3])
	if synonym := operatorSynonyms[op]; synonym != "" {
		op = synonym
	}
	written := span{at.start, at.start + len(m[0])}
	if field.Type == Name && op == "eq" {
		return bad.edit(written, ":")
	}
	return bad.edit(written, "."+op+":")
}

func (p *parser) unknownOperator(field Field, op string, at span) *fault {
	if bad := p.gapInClause(at); bad != nil {
		return bad
	}
	operators := field.Type.Operators()
	bad := at.faultf("%s has no operator %q; it has %s", field.Name, op, strings.Join(operators, ", "))
	op = strings.ToLower(op)
	if synonym := operatorSynonyms[op]; synonym != "" {
		op = synonym
	}
	switch {
	case slices.Contains(operators, op):
		return bad.replace(op)
	case field.Type == Date && (op == "gte" || op == "lte"):
		return bad.replace(op[:2])
	case opposites[op] == "" && nearest(op, operators) != "":
		return bad.replace(nearest(op, operators))
	}
	return bad
}

func (p *parser) missingColon() *fault {
	_, at := p.take(func(c byte) bool { return isSpace(c) || c == '=' || c == ':' })
	return at.faultf("a colon and the value must follow the operator, with no space").replace(":")
}

// missingLogic explains what stands at word, after an operand that ended at after.
func (p *parser) missingLogic(after int, word span) *fault {
	if p.pos = word.start; p.peek("/*") {
		return p.openComment()
	}
	if m := foreignLogic.FindStringSubmatch(p.src[word.start:]); m != nil {
		at := span{word.start, word.start + len(m[1]+m[2])}
		logic := " AND "
		if m[2] != "" {
			logic = " OR "
		}
		return at.faultf("write%sbetween clauses", logic).edit(span{after, word.start + len(m[0])}, logic)
	}
	return word.faultf("expected AND or OR").edit(span{after, word.start}, " AND ")
}

func (p *parser) openComment() *fault {
	return span{p.pos, p.pos + 2}.faultf("this comment is never closed").edit(span{len(p.src), len(p.src)}, "*/")
}

// unclosed puts the missing mark before the parentheses that end the query.
func (p *parser) unclosed(start int, what, mark string) *fault {
	end := len(p.src)
	for range p.depth {
		end = len(strings.TrimSuffix(p.src[:end], ")"))
	}
	return span{start, len(p.src)}.faultf("this %s is never closed", what).edit(span{end, end}, mark)
}

func unknownValue(c *Clause, field Field) *fault {
	bad := c.value.faultf("%s is one of %s", field.Name, strings.Join(field.Values, ", "))
	guess := nearest(c.Text, field.Values)
	if word := strings.ToLower(c.Text); field.Name == "row.verdict" && guess == "" {
		guess = map[string]string{"deny": "denied", "blocked": "denied"}[word]
	}
	if guess != "" {
		return bad.replace(Quote(guess))
	}
	return bad
}
