package nft

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"

	"github.com/outlatch/outlatch/egress"
	"github.com/outlatch/outlatch/egress/internal/packet"
)

const (
	carriedCounter = "carried"
	// The exits, which translate a packet as masquerading does and send it off.
	toPeer, toWorkload = "to-peer", "to-workload"
)

// A Hop is a neighbour, and the Ethernet device that leads to it.
type Hop struct {
	Device    string
	Index     int
	Neighbour netip.Addr
}

// A Path is how the host forwards between a workload and one peer.
type Path struct {
	Out, Back Hop
	// Disguise is the source address that the peer sees.
	Disguise netip.Addr
}

// Cargo is the TCP packets that a [Lane] carries.
type Cargo struct {
	// Flow is one connection or, with Ports, the sender and the target of a scan.
	packet.Flow
	// Ports are where a scan's probes may go. They are the SYNs that have this Sequence number.
	Ports    egress.Ports
	Sequence uint32
}

// IsScan reports whether the cargo is a scan's, and not a connection's.
func (c Cargo) IsScan() bool { return c.Ports != nil }

// A Lane hands permitted packets from one device to the other as they arrive,
// before connection tracking and routing, which are most of what they cost. It
// is a netdev table that, like the latch, ends with this process. Whatever it
// does not match takes the usual way.
type Lane struct {
	latch *Latch
	table *nftables.Table
}

// A laneBook keeps the count of logged packets whole while lanes come and go.
type laneBook struct {
	sync.Mutex
	open   []*nftables.Table
	opened int
	logged uint64 // by those that have closed
}

// OpenLane opens a lane. It checks no policy: the caller must, and must close the lane before that changes.
func (l *Latch) OpenLane(cargo Cargo, path Path) (*Lane, error) {
	l.lanes.Lock()
	defer l.lanes.Unlock()
	l.lanes.opened++
	table := &nftables.Table{Family: nftables.TableFamilyNetdev, Name: tableName(fmt.Sprint(lanePrefix, l.lanes.opened), l.Link)}
	if err := l.conn.own(table); err != nil {
		return nil, err
	}
	if err := l.fillLane(table, cargo, path); err != nil {
		return nil, errors.Join(err, l.conn.commit(func(b *batch) { b.DelTable(table) }))
	}
	l.lanes.open = append(l.lanes.open, table)
	return &Lane{l, table}, nil
}

// fillLane hooks the table in last, once its exits are whole.
func (l *Latch) fillLane(table *nftables.Table, cargo Cargo, path Path) error {
	err := l.conn.commit(func(b *batch) {
		b.table = table
		b.AddObj(&nftables.CounterObj{Table: table, Name: logCounter})
		b.AddObj(&nftables.CounterObj{Table: table, Name: carriedCounter})
		b.chain(toPeer)
		b.chain(toWorkload)
	})
	if err != nil {
		return err
	}
	f, count := familyOf(path.Disguise), raw(countIn(carriedCounter))
	exits := []netlink.Message{
		rawRule(table, toPeer, f.rewrite(f.src, path.Disguise), count, forwardTo(path.Out)),
		rawRule(table, toWorkload, f.rewrite(f.dst, cargo.Src.Addr())),
	}
	if cargo.IsScan() {
		exits = append(exits, rawRule(table, toWorkload, raw(tcpFlags(tcpSYN|tcpACK, tcpSYN|tcpACK), l.log(LogAnswered))))
	}
	if err := l.conn.commitRaw(append(exits, rawRule(table, toWorkload, count, forwardTo(path.Back)))...); err != nil {
		return err
	}
	return l.conn.commit(func(b *batch) {
		b.table = table
		l.writeCargo(b, cargo, path)
	})
}

// Carried returns what the lane has carried in both directions.
func (lane *Lane) Carried() (packets, bytes uint64, err error) {
	return lane.latch.conn.counter(lane.table, carriedCounter)
}

// Close sends the lane's packets the usual way again, and returns what it carried in all. After an error it may be called again.
func (lane *Lane) Close() (packets, bytes uint64, err error) {
	conn, book := lane.latch.conn, &lane.latch.lanes
	book.Lock()
	defer book.Unlock()
	// The rules go first, so that the counters are final.
	if err := conn.commit(func(b *batch) { b.FlushTable(lane.table) }); err != nil {
		return 0, 0, err
	}
	logged, _, logErr := conn.counter(lane.table, logCounter)
	packets, bytes, err = lane.Carried()
	if err = errors.Join(err, logErr); err == nil {
		err = conn.commit(func(b *batch) { b.DelTable(lane.table) })
	}
	if err != nil {
		return 0, 0, err
	}
	book.logged += logged
	book.open = slices.DeleteFunc(book.open, func(t *nftables.Table) bool { return t == lane.table })
	return packets, bytes, nil
}
