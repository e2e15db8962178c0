package caidoapi

import (
	"fmt"
	"math"
	"sync/atomic"

	"github.com/graph-gophers/graphql-go"
	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

// fieldCost is charged for each field of an answer, on top of its name.
const fieldCost = 48

type allowance struct{ maxReads, maxAnswer int64 }

// A budget bounds what one operation takes from the store and from memory.
// Aliases, fragments and nested lists let a short document ask for any amount.
//
// Once it is spent, resolvers return empty values and the answer is replaced by
// one error. An error from each of them would cost more than the answer.
type budget struct {
	allowance
	itemCost     int64 // the most that the document can select of one item of a list
	reads, bytes atomic.Int64
}

// open sets the budget for a document, or returns the answer that refuses it.
func (b *budget) open(document string) *graphql.Response {
	if len(document) > maxDocument {
		return failure(fmt.Sprintf("the document is over %d KiB; pass large values as variables", maxDocument>>10))
	}
	doc, err := parser.ParseQuery(&ast.Source{Name: "query", Input: document})
	if err != nil {
		return failure("syntax error: " + err.Error())
	}
	w := weigher{doc, map[string]int64{}}
	for _, op := range doc.Operations {
		b.itemCost = max(b.itemCost, w.weigh(op.SelectionSet))
	}
	b.refill()
	if err := b.err(); err != nil {
		return failure(err.Error())
	}
	return nil
}

// refill gives each event of a subscription the allowance of an operation.
func (b *budget) refill() {
	b.reads.Store(0)
	b.bytes.Store(b.itemCost)
}

func (b *budget) err() error {
	switch {
	case b.bytes.Load() > b.maxAnswer:
		return fmt.Errorf("the answer would be over %d MiB; ask for less at a time", b.maxAnswer>>20)
	case b.reads.Load() > b.maxReads:
		return fmt.Errorf("the operation needs more than %d look-ups; ask for less at a time", b.maxReads)
	}
	return nil
}

func (b *budget) read() error {
	b.reads.Add(1)
	return b.err()
}

func (b *budget) affords(bytes int64) bool {
	return b.err() == nil && b.bytes.Add(bytes) <= b.maxAnswer
}

// items returns how many of n items to put in a list: all or none.
func (b *budget) items(n int) int {
	if !b.affords(int64(n) * b.itemCost) {
		return 0
	}
	return n
}

// text counts a value whose length a workload chooses.
func (b *budget) text(s string) string {
	if !b.affords(int64(len(s))) {
		return ""
	}
	return s
}

func (b *budget) settle(response *graphql.Response) *graphql.Response {
	if err := b.err(); err != nil {
		return failure(err.Error())
	}
	response.Errors = response.Errors[:min(len(response.Errors), 10)]
	return response
}

type weigher struct {
	doc       *ast.QueryDocument
	fragments map[string]int64
}

func (w weigher) weigh(selections ast.SelectionSet) (total int64) {
	for _, selection := range selections {
		switch s := selection.(type) {
		case *ast.Field:
			total += fieldCost + int64(len(s.Alias)) + w.weigh(s.SelectionSet)
		case *ast.InlineFragment:
			total += w.weigh(s.SelectionSet)
		case *ast.FragmentSpread:
			if _, seen := w.fragments[s.Name]; !seen {
				w.fragments[s.Name] = 0 // validation refuses a cycle
				if fragment := w.doc.Fragments.ForName(s.Name); fragment != nil {
					w.fragments[s.Name] = w.weigh(fragment.SelectionSet)
				}
			}
			total += w.fragments[s.Name]
		}
	}
	return min(total, math.MaxInt32) // doubling fragments would overflow
}
