package store

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/outlatch/outlatch/gateway/api"
)

const recordFields = `r.id, r.time, r.duration, r.status, r.path, r.query, r.request_size, r.response_size, r.revision, r.extra,
	t.state, t.sandbox, t.kind, t.verdict, t.rule, t.reason, t.host, t.address, t.port, t.protocol,
	t.method, t.tls, t.version, t.source, t.query_type, t.error, t.error_code, t.notes, t.cut, t.chained`

// scanRecord reads recordFields, and any further columns into more.
func (s *Store) scanRecord(rows interface{ Scan(...any) error }, more ...any) (api.Record, error) {
	var (
		r                      api.Record
		began, duration, state int64
		revision               sql.NullInt64
		extra                  []byte
		notes                  string
	)
	err := rows.Scan(append([]any{
		&r.ID, &began, &duration, &r.Status, &r.Path, &r.Query, &r.RequestSize, &r.ResponseSize, &revision, &extra,
		&state, &r.Sandbox, &r.Kind, &r.Verdict, &r.Rule, &r.Reason, &r.Host, &r.Address, &r.Port, &r.Protocol,
		&r.Method, &r.TLS, &r.Version, &r.Source, &r.QueryType, &r.Error, &r.ErrorCode, &notes, &r.Cut, &r.Chained,
	}, more...)...)
	if err != nil {
		return r, err
	}
	r.Time, r.DurationMS = time.UnixMicro(began).UTC(), float64(duration)/1000
	r.Seq, r.OutOfBand = cmp.Or(revision.Int64, r.ID<<seqShift), r.Kind == "raw"
	if notes != "" {
		r.Notes = strings.Split(notes, "\n")
	}
	if r.Open = state == stateOpen && !s.finished; !r.Open && state != stateFinished {
		r.Notes = append(r.Notes, "the gateway stopped before the end of this traffic was recorded")
	}
	if extra != nil {
		err = json.Unmarshal(extra, &r)
	}
	return r, err
}

func (s *Store) records(ctx context.Context, where condition, tail string) ([]api.Record, error) {
	scan := func(rows *sql.Rows) (api.Record, error) { return s.scanRecord(rows) }
	return collect(ctx, s.reads, scan, "SELECT "+recordFields+fromRecords+where.sql+tail, where.args...)
}

// Record returns one record.
func (s *Store) Record(ctx context.Context, id int64) (api.Record, error) {
	lookUp, err := s.prepared(ctx, "SELECT "+recordFields+fromRecords+"r.id = ?")
	if err != nil {
		return api.Record{}, err
	}
	r, err := s.scanRecord(lookUp.QueryRowContext(ctx, id))
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	return r, err
}

// prepared returns a constant query's statement, which lasts as long as the
// store. Compiling a look-up by id costs more than running it, and an export, a
// sitemap and the mirror make one for each record.
func (s *Store) prepared(ctx context.Context, query string) (*sql.Stmt, error) {
	if stmt, ok := s.lookUps.Load(query); ok {
		return stmt.(*sql.Stmt), nil
	}
	stmt, err := s.reads.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	kept, raced := s.lookUps.LoadOrStore(query, stmt)
	if raced {
		_ = stmt.Close()
	}
	return kept.(*sql.Stmt), nil
}

// Seq returns the number of the latest change.
func (s *Store) Seq(ctx context.Context) (seq int64, err error) {
	err = s.reads.QueryRowContext(ctx, "SELECT seq FROM counters").Scan(&seq)
	return seq, err
}

// changesIn returns the conditions for the two ways in which a record's seq can
// lie in (since, until]: by its id, or by its revision.
func (s *Store) changesIn(q *search, since, until int64, finished bool) (byID, byRevision condition) {
	where := q.condition
	if finished && !s.finished {
		where = where.and("t.state != ?", stateOpen)
	}
	return where.and("r.revision IS NULL AND r.id > ? AND r.id <= ?", since>>seqShift, until>>seqShift),
		where.and("r.revision > ? AND r.revision <= ?", since, until)
}

// Changes returns up to limit records whose Seq is above since, in that order,
// and the since for the next call. Fewer than limit means that there are no more yet.
func (s *Store) Changes(ctx context.Context, f Filter, since int64, finished bool, limit int) (records []api.Record, next int64, err error) {
	// Bounding both statements by one seq makes a transaction needless: what
	// changes between them moves beyond it, and comes next time.
	until, err := s.Seq(ctx)
	if err != nil || until <= since {
		return nil, since, err
	}
	q := s.search(ctx, f)
	defer q.close()
	byID, byRevision := s.changesIn(q, since, until, finished)
	records, err = s.records(ctx, byID, fmt.Sprintf(" ORDER BY r.id LIMIT %d", limit))
	if err != nil {
		return nil, since, err
	}
	revised, err := s.records(ctx, byRevision, fmt.Sprintf(" ORDER BY r.revision LIMIT %d", limit))
	if err != nil {
		return nil, since, err
	}
	records = append(records, revised...)
	slices.SortFunc(records, func(a, b api.Record) int { return cmp.Compare(a.Seq, b.Seq) })
	if len(records) < limit {
		return records, until, nil
	}
	return records[:limit], records[limit-1].Seq, nil
}

// CountChanges counts what [Store.Changes] would return without a limit.
func (s *Store) CountChanges(ctx context.Context, f Filter, since int64, finished bool) (int64, error) {
	q := s.search(ctx, f)
	defer q.close()
	byID, byRevision := s.changesIn(q, since, 1<<62, finished)
	written, err := s.count(ctx, byID)
	if err != nil {
		return 0, err
	}
	revised, err := s.count(ctx, byRevision)
	return written + revised, err
}

func (s *Store) count(ctx context.Context, where condition) (n int64, err error) {
	from := fromRecords + where.sql
	if where.sql == "true" {
		from = " FROM records" // counted a page at a time
	}
	err = s.reads.QueryRowContext(ctx, "SELECT count(*)"+from, where.args...).Scan(&n)
	return n, err
}

// Each visits, oldest first, the records that pass f and were there when it
// began. It holds no transaction open while visit runs.
func (s *Store) Each(ctx context.Context, f Filter, visit func(api.Record) error) error {
	const page = 500
	seq, err := s.Seq(ctx)
	if err != nil {
		return err
	}
	q := s.search(ctx, f)
	defer q.close()
	for after := int64(0); ; {
		records, err := s.records(ctx, q.and("r.id > ? AND r.id <= ?", after, seq>>seqShift), fmt.Sprintf(" ORDER BY r.id LIMIT %d", page))
		for i := 0; err == nil && i < len(records); i++ {
			after, err = records[i].ID, visit(records[i])
		}
		if err != nil || len(records) < page {
			return err
		}
	}
}
