package config

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// A place is the path of a value in a document, such as client[1].egress.allow[0].
type place string

func (p place) key(name string) place {
	if p == "" {
		return place(name)
	}
	return p + "." + place(name)
}

func (p place) index(i int) place { return p + "[" + place(strconv.Itoa(i)) + "]" }

// within reports whether p is parent or lies inside it.
func (p place) within(parent place) bool {
	rest, ok := strings.CutPrefix(string(p), string(parent))
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

// A span is the bytes of one header, key-value pair or array element.
type span struct {
	at         place
	kind       spanKind
	start, end int
}

type spanKind uint8

const (
	header  spanKind = iota // [table] or [[table]]
	pair                    // key = value, on a line of its own
	element                 // of an array or inline table
)

// An outline lists the spans of a document in order. It gives errors their line and edits their bytes.
type outline []span

// outlineOf reads as much of a document as is valid TOML. Keys are in lower case, as the decoder ignores case.
func outlineOf(text []byte) outline {
	var (
		o      outline
		parser unstable.Parser
		table  place
		counts = map[place]int{} // of the entries so far in each array of tables
	)
	for parser.Reset(text); parser.NextExpression(); {
		node := parser.Expression()
		if node.Kind == unstable.KeyValue {
			o.addPair(text, table, pair, node)
			continue
		}
		table = ""
		start, end := len(text), 0
		for keys := node.Key(); keys.Next(); {
			key := keys.Node()
			start, end = min(start, int(key.Raw.Offset)), rawEnd(key)
			table = table.key(strings.ToLower(string(key.Data)))
			if keys.IsLast() && node.Kind == unstable.ArrayTable {
				counts[table]++
			}
			if n := counts[table]; n > 0 {
				table = table.index(n - 1)
			}
		}
		end += bytes.IndexByte(text[end:], ']') + 1
		if node.Kind == unstable.ArrayTable {
			end++
		}
		start = lineStart(text, start)
		o = append(o, span{table, header, start + bytes.IndexByte(text[start:], '['), end})
	}
	return o
}

func (o *outline) addPair(text []byte, at place, kind spanKind, node *unstable.Node) {
	for keys := node.Key(); keys.Next(); {
		at = at.key(strings.ToLower(string(keys.Node().Data)))
	}
	*o = append(*o, span{at, kind, int(node.Raw.Offset), rawEnd(node)})
	o.addChildren(text, at, node.Value())
}

// addChildren adds what is inside a value. It returns where the value ends, if it is a scalar or an inline table.
func (o *outline) addChildren(text []byte, at place, value *unstable.Node) (end int) {
	end = rawEnd(value)
	i := 0
	for children := value.Children(); children.Next(); i++ {
		child := children.Node()
		if value.Kind == unstable.InlineTable {
			o.addPair(text, at, element, child)
			end = rawEnd(child)
			continue
		}
		n := len(*o)
		*o = append(*o, span{at: at.index(i), kind: element, start: int(child.Raw.Offset)})
		childEnd := o.addChildren(text, at.index(i), child)
		(*o)[n].end = childEnd
	}
	if value.Kind == unstable.InlineTable {
		end = skipFiller(text, end, ",") + 1 // the parser's range holds only the opening brace
	}
	return end
}

func rawEnd(node *unstable.Node) int { return int(node.Raw.Offset + node.Raw.Length) }

func (o outline) find(at place) (span, bool) {
	for _, s := range o {
		if s.at == at {
			return s, true
		}
	}
	return span{}, false
}

// skipFiller returns the offset of the next byte that is not white space, a comment or in also.
func skipFiller(text []byte, i int, also string) int {
	for ; i < len(text); i++ {
		if text[i] == '#' {
			i = lineEnd(text, i) - 1
		} else if strings.IndexByte(" \t\r\n"+also, text[i]) < 0 {
			break
		}
	}
	return i
}

func lineStart(text []byte, i int) int { return bytes.LastIndexByte(text[:i], '\n') + 1 }

// lineEnd returns the offset after the line's end.
func lineEnd(text []byte, i int) int {
	if n := bytes.IndexByte(text[i:], '\n'); n >= 0 {
		return i + n + 1
	}
	return len(text)
}

func lineNumber(text []byte, i int) int { return bytes.Count(text[:i], []byte("\n")) + 1 }
