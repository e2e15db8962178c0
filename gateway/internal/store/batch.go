package store

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"hash/crc32"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/outlatch/outlatch/egress"
)

const (
	recordColumns = 15
	traitColumns  = 22
	maxTraits     = 4096 // remembered at once; forgetting one only costs a second row
)

// traits are what a record is likely to share with others.
type traits struct {
	sandbox, rule, reason, host string
	kind                        egress.Kind
	verdict                     egress.Verdict
	protocol                    egress.Protocol
	address                     netip.Addr
	method, version, queryType  string
	err, errorCode, notes       string
	port                        uint16
	open, tls, cut, chained     bool
	replay                      bool
}

// extra is what few records have. The names are those of api.Record.
type extra struct {
	Answers    []string `json:"answers,omitempty"`
	PortRanges string   `json:"port_ranges,omitempty"`
	OpenPorts  []uint16 `json:"open_ports,omitempty"`
	Addresses  int      `json:"addresses,omitempty"`
	Packets    uint64   `json:"packets,omitempty"`
	Bytes      uint64   `json:"bytes,omitempty"`
	Process    string   `json:"process,omitempty"`
	WebSocket  int      `json:"websocket_messages,omitempty"`
	ReplayOf   int64    `json:"replay_of,omitempty"`
}

// A batch is one transaction in the making. The writer's own state changes
// only once it has committed.
type batch struct {
	*writer
	tx      *sql.Tx
	seq     int64
	added   uint64
	flows   map[flow]int64 // changes to writer.open; zero deletes
	replays map[*replay]int64
	revised []any

	// Neighbours often share their traits, and comparing is cheaper than hashing.
	last             traits
	lastID, lastSite int64
}

func (w *writer) commit(entries []entry) error {
	b := batch{writer: w, flows: map[flow]int64{}, replays: map[*replay]int64{}}
	err := w.transact(context.Background(), func(tx *sql.Tx) error {
		b.tx = tx
		return b.write(entries)
	})
	clear(w.fresh)
	w.fresh = w.fresh[:0]
	if err != nil {
		clear(w.traits)
		w.segment.rollback()
		return err
	}
	w.segment.commit(len(entries))
	w.written.Add(b.added)
	for key, id := range b.flows {
		if w.open[key] = id; id == 0 {
			delete(w.open, key)
		}
	}
	for r, id := range b.replays {
		r.id = id
	}
	return nil
}

func (b *batch) write(entries []entry) error {
	if err := b.tx.QueryRow("SELECT seq FROM counters").Scan(&b.seq); err != nil {
		return err
	}
	for _, e := range entries {
		if err := b.add(e); err != nil {
			return err
		}
	}
	if err := b.segment.flush(); err != nil {
		return err
	}

	bulk := len(b.fresh) - len(b.fresh)%(rowsAtOnce*recordColumns)
	if err := b.execEach(b.insertMany, b.fresh[:bulk], rowsAtOnce); err != nil {
		return err
	}
	if err := b.execEach(b.replaceOne, slices.Concat(b.fresh[bulk:], b.revised), 1); err != nil {
		return err
	}
	if _, err := b.tx.Exec("UPDATE counters SET seq = ?", b.seq); err != nil {
		return err
	}
	_, err := b.tx.Exec("REPLACE INTO segments VALUES (?, ?, ?, ?)", b.segment.id, b.segment.end(), b.seq>>seqShift, time.Now().UnixMicro())
	return err
}

func (b *batch) execEach(stmt *sql.Stmt, values []any, rows int) error {
	stmt = b.tx.Stmt(stmt)
	defer stmt.Close()
	for args := range slices.Chunk(values, rows*recordColumns) {
		if _, err := stmt.Exec(args...); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) add(e entry) error {
	if err := b.intern(e); err != nil {
		return err
	}
	var at location
	if len(e.Request.Head)+len(e.Response.Head) > 0 {
		var err error
		if at, err = b.segment.append(e.Exchange); err != nil {
			return err
		}
	}

	var status, digest, revision any
	if len(e.Request.Body) > 0 {
		digest = int64(crc32.Checksum(e.Request.Body, castagnoli)) + 1
	}
	if e.Status != 0 {
		status = int64(e.Status)
	}
	key, rows := flow{e.Kind, e.Key}, &b.fresh
	id, changed := b.flows[key]
	if !changed {
		id = b.open[key]
	}
	if id != 0 {
		b.seq++
		revision, rows = b.seq, &b.revised
		b.flows[key] = 0
	} else {
		id = b.seq>>seqShift + 1
		b.seq = id << seqShift
		b.added++
	}
	if b.last.open {
		revision, b.flows[key] = b.seq, id
	}
	if e.replay != nil {
		b.replays[e.replay] = id
	}

	began := e.Time
	if began.IsZero() {
		began = time.Now()
	}
	*rows = append(*rows, id, began.UnixMicro(), e.Duration.Microseconds(), b.lastID, b.lastSite, status, e.Path, e.Query,
		int64(len(e.Request.Head))+max(e.Request.Size, int64(len(e.Request.Body))),
		int64(len(e.Response.Head))+max(e.Response.Size, int64(len(e.Response.Body))),
		digest, at.start, at.length, revision, extraOf(e))
	return nil
}

// intern makes the entry's traits the batch's last, and writes them if they are new.
func (b *batch) intern(e entry) error {
	t := traits{
		sandbox: e.Sandbox, rule: e.Rule, reason: e.Reason, host: e.Host, kind: e.Kind, verdict: e.Verdict,
		protocol: e.Protocol, address: e.Address, method: e.Method, version: e.Version, queryType: e.QueryType,
		err: e.Error, errorCode: e.ErrorCode, notes: strings.Join(e.Notes, "\n"), port: e.Port,
		open: e.Open && e.Key != 0, tls: e.TLS, cut: e.Request.Cut || e.Response.Cut, chained: e.Chained, replay: e.replay != nil,
	}
	if b.lastID != 0 && t == b.last {
		return nil
	}
	var address, source string
	if t.address.IsValid() {
		address = t.address.String()
	}
	b.last, b.lastID, b.lastSite = t, b.traits[t], siteOf(cmp.Or(t.host, address))
	if b.lastID != 0 {
		return nil
	}

	state := stateFinished
	if t.open {
		state = stateOpen
	}
	if t.replay {
		source = "replay"
	} else if t.kind == egress.KindHTTP {
		source = "intercept"
	}
	stmt := b.tx.Stmt(b.insertTraits)
	defer stmt.Close()
	result, err := stmt.Exec(nil, b.segment.id, state, t.sandbox, t.kind, t.verdict, t.rule, t.reason, t.host, address, t.port, t.protocol,
		t.method, t.tls, t.version, source, t.queryType, t.err, t.errorCode, t.notes, t.cut, t.chained)
	if err != nil {
		return err
	}
	if len(b.traits) >= maxTraits {
		clear(b.traits)
	}
	b.lastID, err = result.LastInsertId()
	b.traits[t] = b.lastID
	return err
}

// extraOf returns the entry's extra column: JSON, or nil.
func extraOf(e entry) any {
	if e.Kind == egress.KindHTTP && e.replay == nil && len(e.WebSocket) == 0 && e.Bytes == 0 && e.Process == "" {
		return nil
	}
	x := extra{e.Answers, e.PortRanges, e.OpenPorts, e.Addresses, e.Packets, e.Bytes, e.Process, len(e.WebSocket), 0}
	if e.replay != nil {
		x.ReplayOf = e.replay.of
	}
	text, _ := json.Marshal(x) // nothing in it can fail
	return string(text)
}
