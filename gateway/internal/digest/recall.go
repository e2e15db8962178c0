package digest

import (
	"fmt"
	"regexp"
	"strings"
)

// pageBytes leaves room under Threshold, so that recall never floods either.
const pageBytes = Threshold / 2

// A Page is one part of a text, or of the lines in it that match.
type Page struct {
	Content    string `json:"content"`
	Page       int    `json:"page"`
	TotalPages int    `json:"total_pages"`
	HasMore    bool   `json:"has_more"`
	// FirstLine is the line of the whole text on which Content starts; unset for a search.
	FirstLine int  `json:"first_line,omitempty"`
	Matches   *int `json:"matches,omitempty"`
}

// Read returns one page of text, counted from 1. Pages end at a line where they
// can, and joined they give the text back.
func Read(text string, page int) (Page, error) {
	p := Page{Page: page}
	for from := 0; from < len(text) || p.TotalPages == 0; {
		to := runeStart(text, from+pageBytes)
		if i := strings.LastIndexByte(text[from:to], '\n'); to < len(text) && i >= pageBytes/2 {
			to = from + i + 1
		}
		if p.TotalPages++; p.TotalPages == page {
			p.Content, p.FirstLine = text[from:to], strings.Count(text[:from], "\n")+1
		}
		from = to
	}
	if page < 1 || page > p.TotalPages {
		return Page{}, fmt.Errorf("there is no page %d: pages run from 1 to %d", page, p.TotalPages)
	}
	p.HasMore = page < p.TotalPages
	return p, nil
}

// Search returns one page of the numbered lines of text that match pattern.
// A long line is shown once for each stretch of it that matches.
func Search(text, pattern string, page int) (Page, error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return Page{}, fmt.Errorf("bad pattern (RE2 syntax, no look-around): %w", err)
	}
	var found strings.Builder
	matches := 0
	for i, line := range split(text) {
		line = strings.TrimSuffix(line, "\r")
		shown := -1
		for _, at := range re.FindAllStringIndex(line, -1) {
			matches++
			if shown < 0 || len(line) > lineWidth && at[0] > shown+lineWidth/2 {
				fmt.Fprintf(&found, "%d: %s\n", i+1, window(line, at[0]))
				shown = at[0]
			}
		}
	}
	p, err := Read(found.String(), page)
	p.FirstLine, p.Matches = 0, &matches
	return p, err
}
