package config

import (
	"bytes"
	"slices"
	"strings"
)

// A draft is a document's text under one edit. The outline describes the text
// before the edit, so splices go from the end towards the start.
type draft struct {
	text    []byte
	outline outline
	crlf    bool
}

func (d *draft) splice(start, end int, with string) {
	if d.crlf {
		with = strings.ReplaceAll(with, "\n", "\r\n")
	}
	d.text = slices.Concat(d.text[:start], []byte(with), d.text[end:])
}

// insertLines puts whole lines after the line that holds offset i.
func (d *draft) insertLines(i int, lines string) {
	if i = lineEnd(d.text, i); i > 0 && d.text[i-1] != '\n' {
		lines = "\n" + lines
	}
	d.splice(i, i, lines)
}

// indent returns what precedes offset i on its line, and whether that is only white space.
func (d *draft) indent(i int) (string, bool) {
	before := string(d.text[lineStart(d.text, i):i])
	return before, strings.Trim(before, " \t") == ""
}

// addToList appends a value to the list scope.key, making the list and its table as needed.
func (d *draft) addToList(scope place, table, key, value string) {
	if list, ok := d.outline.find(scope.key(key)); ok {
		d.appendElement(list, value)
		return
	}
	line := key + " = [" + value + "]\n"
	var last span
	inTable, found := false, false
	for _, s := range d.outline {
		if s.kind == header {
			inTable = s.at == scope
		} else if s.kind == pair && s.at.within(scope) && !found && d.isDotted(s) {
			last, found, line = s, true, "egress."+line
		}
		if inTable && s.kind != element {
			last, found = s, true
		}
	}
	if !found {
		d.addTable(scope, "["+table+"]\n"+line)
		return
	}
	indent, _ := d.indent(last.start)
	d.insertLines(last.end, indent+line)
}

// isDotted reports whether a pair is written as egress.key = value, which rules out an [egress] header.
func (d *draft) isDotted(s span) bool { return bytes.HasPrefix(d.text[s.start:], []byte("egress.")) }

func (d *draft) appendElement(list span, value string) {
	var last span
	for i := 0; ; i++ {
		next := list.at.index(i)
		j := slices.IndexFunc(d.outline, func(s span) bool { return s.at == next })
		if j < 0 {
			break
		}
		last, d.outline = d.outline[j], d.outline[j+1:]
	}
	bracket := list.end - 1
	_, ownLine := d.indent(bracket)
	if last.end == 0 {
		if ownLine {
			d.insertLines(lineStart(d.text, bracket)-1, "  "+value+",\n")
		} else {
			d.splice(bracket, bracket, value)
		}
		return
	}
	indent, alone := d.indent(last.start)
	switch {
	case !alone || !ownLine:
		d.splice(last.end, last.end, ", "+value)
	case d.text[skipFiller(d.text, last.end, "")] == ',':
		d.insertLines(lineStart(d.text, bracket)-1, indent+value+",\n")
	default:
		d.insertLines(lineStart(d.text, bracket)-1, indent+value+"\n")
		d.splice(last.end, last.end, ",")
	}
}

// addTable adds a table at the end of the file, or for a client's scope at the end of that client.
func (d *draft) addTable(scope place, lines string) {
	end := len(d.text)
	if client, ok := strings.CutSuffix(string(scope), ".egress"); ok {
		for _, s := range d.outline {
			if s.kind != element && s.at.within(place(client)) {
				end = s.end
			}
		}
	}
	if len(bytes.TrimSpace(d.text)) > 0 {
		lines = "\n" + lines
	}
	d.insertLines(end, lines)
}

// remove deletes an element of an array, or a table and all that is in it.
func (d *draft) remove(at place) {
	if s, ok := d.outline.find(at); ok && s.kind == element {
		if comma := skipFiller(d.text, s.end, ""); d.text[comma] == ',' {
			d.cut(comma, comma+1)
		} else if before := bytes.TrimRight(d.text[:s.start], " \t"); bytes.HasSuffix(before, []byte(",")) {
			d.splice(len(before)-1, s.end, "")
			return
		}
		d.cut(s.start, s.end)
		return
	}
	for _, s := range slices.Backward(d.outline) {
		if s.kind != element && s.at.within(at) {
			d.cut(s.start, s.end)
			d.closeGap(s)
		}
	}
}

// cut deletes bytes with the spaces after them, and their line if nothing is left on it.
func (d *draft) cut(start, end int) {
	end = len(d.text) - len(bytes.TrimLeft(d.text[end:], " \t"))
	from, to := lineStart(d.text, start), lineEnd(d.text, end)
	if len(bytes.TrimSpace(d.text[from:start]))+len(bytes.TrimSpace(d.text[end:to])) == 0 {
		start, end = from, to
	}
	d.splice(start, end, "")
}

// closeGap removes the blank line that set off a table which is now gone.
func (d *draft) closeGap(s span) {
	at := lineStart(d.text, min(s.start, len(d.text)))
	if s.kind != header || at == 0 {
		return
	}
	if above := lineStart(d.text, at-1); len(bytes.TrimSpace(d.text[above:lineEnd(d.text, at)])) == 0 {
		d.splice(above, at, "")
	}
}
