package caidomirror

import (
	"bytes"
	"context"
)

// A session is what the mirror has learnt since it last connected. Caido may be
// restarted as another version or on another project, so no failure keeps it.
type session struct {
	version string
	shape   shape
	account *account
	// elsewhere holds the Seq of what an export's project got through other filters.
	elsewhere map[int64]bool
}

func (m *Mirror) connect(ctx context.Context) error {
	version, err := m.caido.version(ctx)
	if err != nil {
		return err
	}
	s := &session{version: version, elsewhere: map[int64]bool{}}
	if s.shape, err = m.caido.findShape(ctx, version); err != nil {
		return err
	}
	current, err := m.caido.project(ctx)
	if err != nil {
		return err
	}
	if before, ok := m.ledger.latest(); ok && before.ID != current.ID && !m.cfg.export {
		m.cfg.Logger.Warn("Caido's project has changed; new exchanges go to the new one, and `outlatch traffic export --caido-mirror` sends it the earlier ones",
			"was", before.Name, "now", current.Name)
	}
	s.account = m.ledger.open(current, m.cfg.Filter)
	for _, a := range m.ledger.Accounts {
		if a.Project.ID != current.ID {
			continue
		}
		if err := m.resolveDoubt(ctx, a); err != nil {
			return err
		}
		if m.cfg.export && a != s.account {
			if err := m.listDone(ctx, a, s.elsewhere); err != nil {
				return err
			}
		}
	}
	if s.account.LastID, err = m.caido.lastID(ctx); err != nil {
		return err
	}
	m.session = s
	m.publish()
	// While an exchange is failing, only its arrival shows that the trouble is over.
	if m.strikes.last == nil {
		m.working()
	}
	return nil
}

// resolveDoubt finds out which of the exchanges in doubt have arrived.
func (m *Mirror) resolveDoubt(ctx context.Context, a *account) error {
	if err := m.lookUp(ctx, a); err != nil {
		return err
	}
	if len(a.Doubt) > 0 && !m.strikes.answered {
		// Caido may still be working on a call that we gave up on.
		sleep(ctx, m.timing.settle)
		if err := m.lookUp(ctx, a); err != nil {
			return err
		}
	}
	a.Doubt = nil
	return nil
}

// lookUp removes from a.Doubt the prefix that Caido holds. Each of Caido's
// requests answers for one exchange only, so identical exchanges stay distinct.
func (m *Mirror) lookUp(ctx context.Context, a *account) error {
	if len(a.Doubt) == 0 {
		return nil
	}
	held, err := m.caido.importedSince(ctx, a.LastID)
	if err != nil {
		return err
	}
	for len(a.Doubt) > 0 {
		p := a.Doubt[0]
		i, err := m.find(ctx, p, held)
		if err != nil || i < 0 {
			return err
		}
		id := held[i].ID
		held = held[i+1:]
		// A later exchange is sent only after this one's sitemap call.
		if next, err := m.findNext(ctx, a, held); err != nil {
			return err
		} else if !next {
			if err := m.completeSitemap(ctx, p, id); err != nil {
				return err
			}
		}
		m.arrived(a, id)
	}
	return nil
}

func (m *Mirror) findNext(ctx context.Context, a *account, held []listed) (bool, error) {
	if len(a.Doubt) < 2 {
		return false, nil
	}
	i, err := m.find(ctx, a.Doubt[1], held)
	return i >= 0, err
}

// find returns the index of the first request in held that is p, or -1.
func (m *Mirror) find(ctx context.Context, p parcel, held []listed) (int, error) {
	for i, candidate := range held {
		if candidate.summary != p.Summary {
			continue
		}
		ours, err := m.message(ctx, p.Record, "request")
		if err != nil {
			return -1, err
		}
		theirs, err := m.caido.raw(ctx, candidate.ID)
		if err != nil {
			return -1, err
		}
		// If the record has expired since, its summary has to do.
		if ours == nil || bytes.Equal(ours, theirs) {
			return i, nil
		}
	}
	return -1, nil
}

func (m *Mirror) completeSitemap(ctx context.Context, p parcel, id int64) error {
	mapped, err := m.caido.inSitemap(ctx, p.Summary.Host, id)
	if mapped || err != nil && asRejection(err) == nil {
		return err
	}
	return m.addToSitemap(ctx, p, id)
}

// listDone adds to seqs what the account has sent. The store must be finished.
func (m *Mirror) listDone(ctx context.Context, a *account, seqs map[int64]bool) error {
	if len(a.Done) == 0 {
		return nil
	}
	records, err := m.cfg.Records.Watch(ctx, watch(a.Filter, a.Done[0].After))
	if err != nil {
		return err
	}
	for r, err := range records {
		if err != nil {
			return err
		}
		if a.covers(r.Seq) {
			seqs[r.Seq] = true
		}
	}
	return nil
}
