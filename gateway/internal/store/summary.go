package store

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/outlatch/outlatch/gateway/api"
)

// summarize runs a grouping statement on one slice of ids after another, which
// bounds the memory of its sort. A group can therefore come in several parts.
func (s *Store) summarize(ctx context.Context, before string, where condition, after string, scan func(*sql.Rows) error) error {
	const slice = 1 << 16
	var first, last sql.NullInt64
	err := s.reads.QueryRowContext(ctx, "SELECT (SELECT min(id) FROM records), (SELECT max(id) FROM records)").Scan(&first, &last)
	for from := first.Int64; err == nil && from <= last.Int64; from += slice {
		part := where.and("r.id BETWEEN ? AND ?", from, min(from+slice-1, last.Int64))
		_, err = collect(ctx, s.reads, func(rows *sql.Rows) (struct{}, error) { return struct{}{}, scan(rows) },
			before+fromRecords+part.sql+after, part.args...)
	}
	return err
}

// A Group stands for records that agree in sandbox, kind, verdict, rule,
// destination and outcome. Several groups may agree too. A raw record or a
// tunnel is a group of its own.
type Group struct {
	Latest      api.Record
	Count       int64
	First, Last time.Time
	Bytes       uint64 // of HTTP messages
	Queries     int64  // that DNS records stand for
}

// Groups calls visit for each group of the records that pass f.
func (s *Store) Groups(ctx context.Context, f Filter, visit func(Group)) error {
	q := s.search(ctx, f)
	defer q.close()
	return s.summarize(ctx, "SELECT "+recordFields+`, g.n, g.first, g.last, g.bytes, g.queries FROM (
			SELECT max(r.id) AS latest, count(*) AS n, min(r.time) AS first, max(r.time) AS last,
				sum(r.request_size + r.response_size) AS bytes,
				sum(iif(t.kind = 'dns', coalesce(r.extra ->> 'packets', 1), 0)) AS queries`, q.unordered(), `
			GROUP BY iif(t.kind IN ('raw', 'tunnel'), -r.id, r.traits)
		) g CROSS JOIN records r ON r.id = g.latest CROSS JOIN traits t ON t.id = r.traits`,
		func(rows *sql.Rows) (err error) {
			var g Group
			var first, last int64
			if g.Latest, err = s.scanRecord(rows, &g.Count, &first, &last, &g.Bytes, &g.Queries); err == nil {
				g.First, g.Last = time.UnixMicro(first).UTC(), time.UnixMicro(last).UTC()
				visit(g)
			}
			return err
		})
}

// Histogram counts the verdicts of the records that pass f, in at most n
// buckets of a round width that span all records.
func (s *Store) Histogram(ctx context.Context, f Filter, n int) (api.Histogram, error) {
	h := api.Histogram{BucketSeconds: 1, Buckets: []api.Bucket{}}
	var first, last sql.NullInt64
	err := s.reads.QueryRowContext(ctx, "SELECT (SELECT min(time) FROM records), (SELECT max(time) FROM records)").Scan(&first, &last)
	if err != nil || !first.Valid {
		return h, err
	}
	const second = int64(time.Second / time.Microsecond)
	steps := []int64{2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 2 * 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600}
	width := second
	for i := 0; last.Int64/width-first.Int64/width >= int64(n); i++ {
		if width *= 2; i < len(steps) {
			width = steps[i] * second
		}
	}
	h.BucketSeconds = width / second
	start := first.Int64 / width * width
	for at := start; at <= last.Int64; at += width {
		h.Buckets = append(h.Buckets, api.Bucket{Time: time.UnixMicro(at).UTC()})
	}

	q := s.search(ctx, f)
	defer q.close()
	counts := fmt.Sprintf("SELECT (r.time - %d) / %d, sum(t.verdict = 'allowed'), sum(t.verdict = 'denied'), sum(t.verdict = 'audited')", start, width)
	err = s.summarize(ctx, counts, q.unordered().and("+r.time BETWEEN ? AND ?", first.Int64, last.Int64), " GROUP BY 1", func(rows *sql.Rows) error {
		var i, allowed, denied, audited int64
		err := rows.Scan(&i, &allowed, &denied, &audited)
		b := &h.Buckets[i]
		b.Allowed, b.Denied, b.Audited = b.Allowed+allowed, b.Denied+denied, b.Audited+audited
		return err
	})
	return h, err
}
