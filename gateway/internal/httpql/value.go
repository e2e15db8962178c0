package httpql

import (
	"encoding/json"
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"time"
)

func (p *parser) value(c *Clause, field Field) *fault {
	if _, gap := p.take(isSpace); gap.end > gap.start && !p.atEnd() {
		return gap.faultf("no space may follow the colon").replace("")
	}
	c.value.start = p.pos
	if p.atEnd() {
		return span{p.pos, p.pos}.faultf("%s needs a value, such as %s", field.Name, sampleValue(field))
	}
	if field.Type == Integer || field.Type == Boolean {
		return p.scalar(c, field)
	}

	var bad *fault
	switch {
	case p.peek(`"`):
		c.Text, bad = p.quoted()
		c.written = Quote(c.Text)
	case c.Op == Regex && p.peek("/"):
		c.Text, bad = p.regexLiteral()
		c.written = "/" + c.Text + "/"
	case field.Values != nil && (isLetter(p.src[p.pos]) || isDigit(p.src[p.pos]) || p.peek("-") || p.peek("_")):
		c.Text, _ = p.take(func(c byte) bool { return isNameByte(c) && c != '.' || c == '-' })
		c.written = c.Text
	default:
		text, at := p.looseText()
		return at.faultf("the value of %s needs double quotes", field.Name).replace(Quote(text))
	}
	if c.value.end = p.pos; bad != nil {
		return bad
	}
	return c.check(field)
}

func (p *parser) scalar(c *Clause, field Field) *fault {
	word, at := p.take(func(c byte) bool { return isNameByte(c) || strings.IndexByte(`"'+-`, c) >= 0 })
	bare := strings.ToLower(strings.Trim(word, `"'`))
	c.written = word
	if field.Type == Boolean {
		if c.Bool = word == "true"; c.Bool || word == "false" {
			return nil
		}
		bad := at.faultf("%s takes true or false, without quotes", field.Name)
		if truth, err := strconv.ParseBool(bare); err == nil {
			bad.replace(strconv.FormatBool(truth))
		}
		return bad
	}
	n, err := strconv.ParseUint(word, 10, 63)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return at.faultf("this number is too large")
	case err != nil:
		return at.faultf("%s takes digits only, without quotes, sign or unit", field.Name).replace(strings.TrimSuffix(bare, "ms"))
	}
	c.Number, c.written = int64(n), strconv.FormatUint(n, 10)
	return nil
}

func (c *Clause) check(field Field) *fault {
	var err error
	switch {
	case field.Type == Date:
		var ok bool
		if c.Time, ok = parseDate(c.Text); !ok {
			return c.value.faultf(`this is not a date: write "2026-01-31" or "2026-01-31T14:00:00Z"`)
		}
	case c.Op == Like:
		c.pattern, err = compileLike(c.Text)
	case c.Op == Regex:
		c.pattern, err = regexp.Compile(c.Text)
	case c.Op == Eq && field.Values != nil && field.Name != "preset" && !slices.Contains(field.Values, c.Text):
		return unknownValue(c, field)
	}
	if invalid, ok := errors.AsType[*syntax.Error](err); ok {
		bad := c.value.faultf("bad regular expression: %s: %s (there is no look-around and no back-reference)", invalid.Code, invalid.Expr)
		if invalid.Code == syntax.ErrMissingRepeatArgument {
			return bad.replace(Quote(strings.ReplaceAll(regexp.QuoteMeta(c.Text), `\*`, ".*"))) // it was a glob
		}
		return bad
	}
	return nil
}

// parseDate reads a time without a zone as UTC.
func parseDate(s string) (time.Time, bool) {
	for _, layout := range []string{
		time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02T15:04",
		"2006-01-02 15:04:05Z07:00", time.DateTime, "2006-01-02 15:04", time.DateOnly,
		"Mon, 2 Jan 2006 15:04:05 -0700", "2 Jan 2006 15:04:05 -0700", "Mon, 2 Jan 2006 15:04:05 GMT",
		"Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC,
	} {
		if t, err := time.Parse(layout, s); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// quoted reads a string with JSON's escapes.
func (p *parser) quoted() (string, *fault) {
	start := p.pos
	for p.pos++; p.pos < len(p.src); p.pos++ {
		switch c := p.src[p.pos]; {
		case c == '"':
			p.pos++
			var text string
			if err := json.Unmarshal([]byte(p.src[start:p.pos]), &text); err != nil {
				return "", span{start, p.pos}.faultf("bad string: %v", err)
			}
			return text, nil
		case c < ' ':
			escape := strings.Trim(Quote(string(c)), `"`)
			return "", span{p.pos, p.pos + 1}.faultf("a control character in a string must be written %s", escape).replace(escape)
		case c == '\\' && !jsonEscape.MatchString(p.src[p.pos:]):
			return "", span{p.pos, p.pos + 1}.faultf(`unknown escape: a backslash in a string is written \\`).replace(`\\`)
		case c == '\\':
			p.pos++
		}
	}
	return "", p.unclosed(start, "string", `"`)
}

var jsonEscape = regexp.MustCompile(`^\\(["\\/bfnrt]|u[0-9a-fA-F]{4})`)

// regexLiteral reads /.../ and returns what is between the slashes as written.
func (p *parser) regexLiteral() (string, *fault) {
	start := p.pos
	for p.pos++; p.pos < len(p.src); p.pos++ {
		switch p.src[p.pos] {
		case '\\':
			p.pos++
		case '/':
			pattern := p.src[start+1 : p.pos]
			p.pos++
			end := p.pos
			if flags, at := p.take(isLetter); flags != "" && strings.Trim(flags, "gims") == "" {
				if flags = strings.ReplaceAll(flags, "g", ""); flags != "" {
					pattern = "(?" + flags + ")" + pattern
				}
				return "", at.faultf("flags go inside a regular expression, as (?i)").edit(span{start, at.end}, "/"+pattern+"/")
			}
			p.pos = end
			return pattern, nil
		}
	}
	return "", p.unclosed(start, "regular expression", "/")
}

// looseText reads what was probably meant as a string: text in the wrong kind
// of quotes, or a word.
func (p *parser) looseText() (string, span) {
	start := p.pos
	for _, pair := range [][2]string{{"'", "'"}, {"`", "`"}, {"“", "”"}, {"‘", "’"}, {`\"`, `\"`}} {
		if rest, ok := strings.CutPrefix(p.src[start:], pair[0]); ok {
			if text, after, ok := strings.Cut(rest, pair[1]); ok {
				return text, span{start, len(p.src) - len(after)}
			}
		}
	}
	return p.take(isWordByte)
}

func sampleValue(f Field) string {
	if f.Values != nil {
		return Quote(f.Values[0])
	}
	return map[Type]string{Text: `"text"`, Integer: "200", Date: `"2026-01-31"`, Boolean: "true"}[f.Type]
}
