package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"hash/crc32"
	"net/url"
	"path/filepath"
	"strings"

	"modernc.org/sqlite"
)

// formatVersion covers the schema and the other files of the folder.
const formatVersion = 1

// Inserting a row is most of what recording costs, and each column and index
// adds to it. So what records tend to share is written once for each segment,
// as their traits, and what few records have is JSON in one column.
const schema = `
CREATE TABLE records (
	id INTEGER PRIMARY KEY,
	time INTEGER,     -- microseconds since 1970
	duration INTEGER, -- microseconds
	traits INTEGER,
	site INTEGER,     -- a hash of the host, which is cheaper to index
	status INTEGER,   -- NULL unless the origin answered
	path TEXT, query TEXT,
	request_size INTEGER, response_size INTEGER,
	digest INTEGER,   -- a checksum of the request's body, if it has one
	start INTEGER, length INTEGER, -- the content's place in the traits' segment
	revision INTEGER, -- the record's seq, unless that follows from its id
	extra TEXT
);
CREATE INDEX records_by_time ON records (time);
CREATE INDEX records_by_site ON records (site, status);
CREATE INDEX records_by_site_and_time ON records (site, status, time);
CREATE INDEX records_by_revision ON records (revision) WHERE revision IS NOT NULL;

CREATE TABLE traits (
	id INTEGER PRIMARY KEY,
	segment INTEGER, state INTEGER,
	sandbox TEXT, kind TEXT, verdict TEXT, rule TEXT, reason TEXT,
	host TEXT, address TEXT, port INTEGER, protocol TEXT,
	method TEXT, tls INTEGER, version TEXT, source TEXT, query_type TEXT,
	error TEXT, error_code TEXT, notes TEXT, cut INTEGER, chained INTEGER
);

CREATE TABLE segments (id INTEGER PRIMARY KEY, size INTEGER, last_record INTEGER, last_time INTEGER);
CREATE TABLE counters (seq INTEGER, expired INTEGER);
INSERT INTO counters VALUES (0, 0);
CREATE TABLE documents (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE blobs (handle TEXT PRIMARY KEY, time INTEGER, data BLOB);
`

// Every write takes the next number of one sequence. A new record takes the
// next multiple of 1<<seqShift, which is also its id; a change to a record takes
// the next integer. Followers can thus resume from one number, while records
// that are written once, nearly all of them, need no index for it.
const seqShift = 20

// The states of a record.
const (
	stateFinished = iota
	stateOpen
	stateInterrupted // it was open when its gateway stopped
)

func siteOf(host string) int64 { return int64(int32(crc32.ChecksumIEEE([]byte(host)))) }

type formatError struct{ found int }

func (e *formatError) Error() string {
	return fmt.Sprintf("they are in format %d, and this outlatch reads format %d: use the newer outlatch that wrote them, or another --data folder",
		e.found, formatVersion)
}

// connect opens the index and checks its format.
func (s *Store) connect(path, mode string, write bool) error {
	lite := &sqlite.Driver{}
	if err := s.probes.register(lite); err != nil {
		return err
	}
	name := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}
	// Sorting in memory keeps records out of /tmp, which a container may not even have.
	dsn := name.String() + "?" + mode + "&_busy_timeout=30000&_pragma=temp_store(MEMORY)"

	s.reads = sql.OpenDB(connector{lite, dsn + "&_query_only=1"})
	s.reads.SetMaxOpenConns(8)
	s.reads.SetMaxIdleConns(4)
	var version int
	if err := s.reads.QueryRow("PRAGMA user_version").Scan(&version); err != nil {
		return err
	}
	switch {
	case version > formatVersion:
		return &formatError{version}
	case !write && version == 0:
		return errors.New("the gateway stopped before it had made its index")
	case !write:
		return nil
	}

	// The log counts against the quota, so a small quota needs a small log.
	logPages := int64(2000)
	if quota := s.options.Quota; quota > 0 {
		logPages = min(logPages, quota/16/4096+1)
	}
	s.writes = sql.OpenDB(connector{lite, dsn + fmt.Sprintf("&_txlock=immediate&_synchronous=NORMAL"+
		"&_pragma=wal_autocheckpoint(%d)&_pragma=journal_size_limit(%d)", logPages, logPages*4096*5/4)})
	s.writes.SetMaxOpenConns(1)
	if version == formatVersion {
		return nil
	}
	if _, err := s.writes.Exec("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"); err != nil {
		return err
	}
	return s.transact(context.Background(), func(tx *sql.Tx) error {
		if err := tx.QueryRow("PRAGMA user_version").Scan(&version); err != nil || version != 0 {
			return err // a reader got there first
		}
		_, err := tx.Exec(schema + fmt.Sprintf("PRAGMA user_version = %d", formatVersion))
		return err
	})
}

func (s *Store) disconnect() (err error) {
	for _, db := range []*sql.DB{s.reads, s.writes} {
		if db != nil {
			err = errors.Join(err, db.Close())
		}
	}
	if s.finished {
		s.writes = nil
	}
	return err
}

// connector opens connections on a private driver, whose functions no other database sees.
type connector struct {
	driver *sqlite.Driver
	dsn    string
}

func (c connector) Connect(context.Context) (driver.Conn, error) { return c.driver.Open(c.dsn) }
func (c connector) Driver() driver.Driver                        { return c.driver }

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// collect runs a query and returns what scan makes of each row.
func collect[T any](ctx context.Context, db querier, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := []T{}
	for rows.Next() {
		v, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	return all, rows.Err()
}
