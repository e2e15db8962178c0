package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/outlatch/outlatch/gateway/api"
)

// A Target is what an HTTP request asked for.
type Target struct {
	Host                string
	Port                int
	TLS                 bool
	Path, Method, Query string
	Body                int64 // a digest, or 0 without a body
}

// A Branch is the requests that agree with a target as far as Extent says.
type Branch struct {
	Target
	Extent Extent
}

// An Extent says how much of a [Target] counts.
type Extent int

// The extents, each narrower than the one before.
const (
	AnySite   Extent = iota
	Directory        // the host, port and TLS, and Path as a prefix
	Request          // the whole path and the method too
	Variant          // the query and the body too
)

// A Tally counts the requests for one target.
type Tally struct {
	Target
	First, Last int64 // record ids
	Count       int
}

func (b Branch) narrow(where condition) condition {
	where = where.and("t.kind = 'http' AND t.verdict != 'denied'")
	if b.Extent >= Directory {
		where = where.and("r.site = ? AND "+hostColumn+" = ? AND t.port = ? AND t.tls = ? AND instr(r.path, ?) = 1",
			siteOf(b.Host), b.Host, b.Port, b.TLS, b.Path)
	}
	if b.Extent >= Request {
		where = where.and("r.path = ? AND t.method = ?", b.Path, b.Method)
	}
	if b.Extent >= Variant {
		where = where.and("r.query = ? AND coalesce(r.digest, 0) = ?", b.Query, b.Body)
	}
	return where
}

const (
	selectSite   = "SELECT " + hostColumn + ", t.port, t.tls, "
	selectTarget = selectSite + "r.path, t.method, r.query, coalesce(r.digest, 0)"
)

func (t *Target) fields() []any {
	return []any{&t.Host, &t.Port, &t.TLS, &t.Path, &t.Method, &t.Query, &t.Body}
}

// Targets tallies the requests of a branch that pass f and were not denied. One
// target may have several tallies.
func (s *Store) Targets(ctx context.Context, f Filter, b Branch, visit func(Tally)) error {
	return s.tally(ctx, f, b, selectTarget, "r.traits, r.path, r.query, r.digest", visit)
}

// Sites is like [Store.Targets] for all requests, but tells apart only host, port and TLS.
func (s *Store) Sites(ctx context.Context, f Filter, visit func(Tally)) error {
	return s.tally(ctx, f, Branch{}, selectSite+"'', '', '', 0", "r.traits", visit)
}

func (s *Store) tally(ctx context.Context, f Filter, b Branch, fields, groups string, visit func(Tally)) error {
	q := s.search(ctx, f)
	defer q.close()
	return s.summarize(ctx, fields+", min(r.id), max(r.id), count(*)", b.narrow(q.unordered()), " GROUP BY "+groups, func(rows *sql.Rows) error {
		var t Tally
		err := rows.Scan(append(t.fields(), &t.First, &t.Last, &t.Count)...)
		if err == nil {
			visit(t)
		}
		return err
	})
}

// TargetOf returns the target of one record, if [Store.Targets] would tally it.
func (s *Store) TargetOf(ctx context.Context, f Filter, id int64) (t Target, err error) {
	q := s.search(ctx, f)
	defer q.close()
	where := Branch{}.narrow(q.and("r.id = ?", id))
	err = s.reads.QueryRowContext(ctx, selectTarget+fromRecords+where.sql, where.args...).Scan(t.fields()...)
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	return t, err
}

// Newest returns up to limit of the requests that [Store.Targets] tallies, newest first.
func (s *Store) Newest(ctx context.Context, f Filter, b Branch, limit int) ([]api.Record, error) {
	q := s.search(ctx, f)
	defer q.close()
	return s.records(ctx, b.narrow(q.unordered()), fmt.Sprintf(" ORDER BY r.id DESC LIMIT %d", min(limit, maxLimit)))
}
