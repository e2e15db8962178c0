package store

import (
	"context"
	"database/sql"
	"time"

	"github.com/outlatch/outlatch/gateway/api"
)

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
	q := s.search(f)
	defer q.close()
	where := q.unordered()
	_, err := collect(ctx, s.reads, func(rows *sql.Rows) (none struct{}, err error) {
		var g Group
		var first, last int64
		if g.Latest, err = s.scanRecord(rows, &g.Count, &first, &last, &g.Bytes, &g.Queries); err == nil {
			g.First, g.Last = time.UnixMicro(first).UTC(), time.UnixMicro(last).UTC()
			visit(g)
		}
		return none, err
	}, "SELECT "+recordFields+`, g.n, g.first, g.last, g.bytes, g.queries FROM (
			SELECT max(r.id) AS latest, count(*) AS n, min(r.time) AS first, max(r.time) AS last,
				sum(r.request_size + r.response_size) AS bytes,
				sum(iif(t.kind = 'dns', coalesce(r.extra ->> 'packets', 1), 0)) AS queries`+fromRecords+where.sql+`
			GROUP BY iif(t.kind IN ('raw', 'tunnel'), -r.id, r.traits)
		) g CROSS JOIN records r ON r.id = g.latest CROSS JOIN traits t ON t.id = r.traits`, where.args...)
	return err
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

	q := s.search(f)
	defer q.close()
	where := q.unordered().and("+r.time BETWEEN ? AND ?", first.Int64, last.Int64)
	_, err = collect(ctx, s.reads, func(rows *sql.Rows) (none struct{}, err error) {
		var i int
		var b api.Bucket
		if err = rows.Scan(&i, &b.Allowed, &b.Denied, &b.Audited); err == nil {
			b.Time = h.Buckets[i].Time
			h.Buckets[i] = b
		}
		return none, err
	}, "SELECT (r.time - ?) / ?, sum(t.verdict = 'allowed'), sum(t.verdict = 'denied'), sum(t.verdict = 'audited')"+
		fromRecords+where.sql+" GROUP BY 1", append([]any{start, width}, where.args...)...)
	return h, err
}
