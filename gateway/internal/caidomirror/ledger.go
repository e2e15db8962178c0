package caidomirror

import (
	"cmp"
	"slices"

	"github.com/outlatch/outlatch/gateway/api"
)

const ledgerKey = "caido-mirror"

// A ledger is the mirror's progress, as kept in the store.
type ledger struct {
	// Cursor is the Seq up to which the live mirror has dealt with every record.
	Cursor int64 `json:"cursor"`
	// Accounts are ordered by last use.
	Accounts []*account `json:"accounts"`

	Sent       int64   `json:"sent"`
	Skipped    int64   `json:"skipped"`
	SkippedIDs []int64 `json:"skipped_ids,omitempty"`
	LastError  string  `json:"last_error,omitempty"`
}

// An account is what one Caido project has received through one filter.
type account struct {
	Project project `json:"project"`
	Filter  string  `json:"filter,omitempty"`
	// Done holds the stretches that need no sending, in order and apart.
	Done []span `json:"done,omitempty"`

	// Doubt lists exchanges that may or may not have arrived. They are sent in
	// this order, so those that did are a prefix, with ids above LastID.
	Doubt  []parcel `json:"doubt,omitempty"`
	LastID int64    `json:"last_id"`
}

// A span holds the values of Seq above After, up to and including Through.
type span struct {
	After   int64 `json:"after"`
	Through int64 `json:"through"`
}

// A parcel is one exchange on its way. Its span reaches back to the record before.
type parcel struct {
	span
	Record  int64   `json:"record"`
	Summary summary `json:"summary"`
}

func newParcel(after int64, r api.Record) parcel {
	return parcel{span: span{after, r.Seq}, Record: r.ID, Summary: summarize(r)}
}

// open returns the account of a project and filter, and makes it the latest.
func (l *ledger) open(p project, filter string) *account {
	const keep = 32
	a := &account{Filter: filter}
	if i := slices.IndexFunc(l.Accounts, func(a *account) bool { return a.Project.ID == p.ID && a.Filter == filter }); i >= 0 {
		a = l.Accounts[i]
		l.Accounts = slices.Delete(l.Accounts, i, i+1)
	}
	a.Project = p
	l.Accounts = append(l.Accounts[max(0, len(l.Accounts)-keep):], a)
	return a
}

func (l *ledger) latest() (project, bool) {
	if len(l.Accounts) == 0 {
		return project{}, false
	}
	return l.Accounts[len(l.Accounts)-1].Project, true
}

func (l *ledger) skip(record int64, why string) {
	const keep = 100
	l.Skipped++
	l.SkippedIDs = append(l.SkippedIDs[max(0, len(l.SkippedIDs)+1-keep):], record)
	l.LastError = why
}

func (a *account) covers(seq int64) bool {
	return slices.ContainsFunc(a.Done, func(s span) bool { return s.After < seq && seq <= s.Through })
}

func (a *account) add(s span) {
	all := append(a.Done, s)
	slices.SortFunc(all, func(x, y span) int { return cmp.Compare(x.After, y.After) })
	merged := all[:1]
	for _, next := range all[1:] {
		if last := &merged[len(merged)-1]; next.After <= last.Through {
			last.Through = max(last.Through, next.Through)
		} else {
			merged = append(merged, next)
		}
	}
	a.Done = merged
}
