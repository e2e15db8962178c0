package cli

import (
	"fmt"
	"io"
	"regexp"
	"strings"
)

// A document lays out text, and makes all of it inert for its format.
// The first row of a table is its headings.
type document interface {
	heading(level int, text string)
	paragraph(text string)
	table(rows [][]string)
}

type plainDocument struct {
	w          io.Writer
	afterTable bool
}

func (d *plainDocument) heading(level int, text string) {
	d.afterTable = false
	if level > 1 {
		fmt.Fprintln(d.w)
	}
	fmt.Fprintf(d.w, "%s\n%s\n", inert(text), strings.Repeat("=-"[level-1:level], len(text)))
}

func (d *plainDocument) paragraph(text string) {
	const width = 100
	if d.afterTable {
		fmt.Fprintln(d.w)
		d.afterTable = false
	}
	line := ""
	for word := range strings.FieldsSeq(inert(text)) {
		if line != "" && len(line)+len(word) >= width {
			fmt.Fprintln(d.w, line)
			line = ""
		}
		line = joinGiven(" ", line, word)
	}
	fmt.Fprintln(d.w, line)
}

func (d *plainDocument) table(rows [][]string) {
	for i, heading := range rows[0] {
		rows[0][i] = strings.ToUpper(heading)
	}
	_ = printTable(d.w, rows)
	d.afterTable = true
}

type markdownDocument struct{ w io.Writer }

var markdownSyntax = regexp.MustCompile("[\\\\`*_\\[\\]<>|&#~$@]")

func markdown(text string) string { return markdownSyntax.ReplaceAllString(inert(text), `\$0`) }

func (d markdownDocument) heading(level int, text string) {
	fmt.Fprintf(d.w, "%s %s\n\n", strings.Repeat("#", level), markdown(text))
}

func (d markdownDocument) paragraph(text string) { fmt.Fprintf(d.w, "%s\n\n", markdown(text)) }

func (d markdownDocument) table(rows [][]string) {
	for i, row := range rows {
		for _, cell := range row {
			fmt.Fprintf(d.w, "| %s ", markdown(cell))
		}
		fmt.Fprintln(d.w, "|")
		if i == 0 {
			fmt.Fprintln(d.w, strings.Repeat("|---", len(row))+"|")
		}
	}
	fmt.Fprintln(d.w)
}
