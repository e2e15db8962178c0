package store

import (
	"context"
	"database/sql"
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

const targetFields = hostColumn + ", t.port, t.tls, r.path, t.method, r.query, coalesce(r.digest, 0)"

// Targets tallies the requests of a branch that pass f and were not denied.
func (s *Store) Targets(ctx context.Context, f Filter, b Branch) ([]Tally, error) {
	q := s.search(f)
	defer q.close()
	return s.tally(ctx, targetFields, b.narrow(q.unordered()))
}

// Sites is like [Store.Targets] for all requests, but tells apart only host, port and TLS.
func (s *Store) Sites(ctx context.Context, f Filter) ([]Tally, error) {
	q := s.search(f)
	defer q.close()
	return s.tally(ctx, hostColumn+", t.port, t.tls, '', '', '', 0", Branch{}.narrow(q.unordered()))
}

// TargetOf returns the target of one record.
func (s *Store) TargetOf(ctx context.Context, f Filter, id int64) (Target, error) {
	q := s.search(f)
	defer q.close()
	found, err := s.tally(ctx, targetFields, Branch{}.narrow(q.and("r.id = ?", id)))
	if err != nil {
		return Target{}, err
	} else if len(found) == 0 {
		return Target{}, ErrNotFound
	}
	return found[0].Target, nil
}

func (s *Store) tally(ctx context.Context, fields string, where condition) ([]Tally, error) {
	return collect(ctx, s.reads, func(rows *sql.Rows) (t Tally, err error) {
		err = rows.Scan(&t.Host, &t.Port, &t.TLS, &t.Path, &t.Method, &t.Query, &t.Body, &t.First, &t.Last, &t.Count)
		return t, err
	}, "SELECT "+fields+", min(r.id), max(r.id), count(*)"+fromRecords+where.sql+" GROUP BY 1, 2, 3, 4, 5, 6, 7", where.args...)
}

// Newest returns up to limit of the requests that [Store.Targets] tallies, newest first.
func (s *Store) Newest(ctx context.Context, f Filter, b Branch, limit int) ([]api.Record, error) {
	q := s.search(f)
	defer q.close()
	return s.records(ctx, b.narrow(q.unordered()), fmt.Sprintf(" ORDER BY r.id DESC LIMIT %d", min(limit, maxLimit)))
}
