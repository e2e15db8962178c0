package enforce

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outlatch/outlatch/.ci/testenv"
	"github.com/outlatch/outlatch/egress"
)

// counted returns the packets of the named counters in a listing, added up.
func counted(listing, name string) (n int) {
	for _, match := range regexp.MustCompile(`counter `+name+` \{\s+packets (\d+)`).FindAllStringSubmatch(listing, -1) {
		packets, _ := strconv.Atoi(match[1])
		n += packets
	}
	return n
}

func (r *rig) lanes() string { return r.host.sh("nft list counters netdev") }

// watchPort counts the packets that reach a TCP port of the world.
func (r *rig) watchPort(port int) (reached func() int) {
	r.world.sh(`nft 'add counter inet world p%d; add rule inet world watch tcp dport %[1]d counter name p%[1]d'`, port)
	return func() int { return counted(r.world.sh("nft list counters"), fmt.Sprint("p", port)) }
}

// scan returns what nmap says of the ports that are not closed. They come last, when a lane has had time to open.
func (r *rig) scan(host string, last int) string {
	family := ""
	if strings.Contains(host, ":") {
		family = "-6"
	}
	out := r.work.sh("nmap %s -sS -Pn -n -r --reason -p 1-%d %s", family, last, host)
	var found []string
	for _, port := range regexp.MustCompile(`(?m)^(\d+)/tcp +(\S+) +\S+ +(\S+)`).FindAllStringSubmatch(out, -1) {
		found = append(found, strings.Join(port[1:], " "))
	}
	return strings.Join(found, ", ")
}

func TestALaneCarriesAScanAndNoMore(t *testing.T) {
	testenv.Tool(t, "nmap")
	if !isolated(t) {
		return
	}
	r := newRig(t)
	must(t, r.world.do(func() error {
		ln, err := net.Listen("tcp", ":60000")
		if err == nil {
			go echo(ln)
		}
		return err
	}))
	r.world.sh(`nft 'add chain inet world guard { type filter hook input priority 0; }
		add rule inet world guard tcp dport 60001 reject with icmpx port-unreachable'`)
	opened, rejected, denied := r.watchPort(60000), r.watchPort(60001), r.watchPort(60002)
	r.start(routed, "target "+db4, "target "+db6, "deny tcp://"+db4+":60002", "deny tcp://["+db6+"]:60002")

	for i, host := range []string{db4, db6} {
		r.eventually("earlier lanes to close", func() bool { return r.lanes() == "" })
		want := "22 open syn-ack, 80 open syn-ack, 443 open syn-ack, 5432 open syn-ack, 60000 open syn-ack, 60001 filtered port-unreach, 60002 filtered admin-prohibited"
		if got := r.scan(host, 60100); got != want {
			t.Errorf("%s: got %s, want %s", host, got, want)
		}
		if n := counted(r.lanes(), "logged"); n < 30000 {
			t.Errorf("%s: a lane took %d probes, want most", host, n)
		}
		// A lost answer would be hidden by nmap's next try. The open port gets a SYN and a reset.
		if opened() != 2*(i+1) || rejected() != i+1 || denied() != 0 {
			t.Errorf("%s: the open, rejecting and denied ports saw %d, %d and %d packets", host, opened(), rejected(), denied())
		}
		record := r.await("the whole scan", func(e egress.Event) bool {
			return e.Address == addr(host) && e.PortRanges == "1-60001,60003-60100" && e.Packets >= 2*60099
		})
		if !slices.Equal(record.OpenPorts, []uint16{22, 80, 443, 5432, 60000}) || record.Packets > 2*60099+1000 {
			t.Errorf("%s: the scan is recorded as %+v", host, record)
		}
	}
	if n := r.lost.Load(); n != 0 {
		t.Errorf("%d packets count as lost", n)
	}
}

// download starts a flow from the world that goes on until either end stops it.
func (r *rig) download(host string, port int, block []byte) (client, server net.Conn) {
	var ln net.Listener
	must(r.t, r.world.do(func() (err error) { ln, err = net.Listen("tcp", net.JoinHostPort(host, fmt.Sprint(port))); return err }))
	defer ln.Close()
	client, err := r.work.dial(net.Dialer{}, "tcp", host, port)
	must(r.t, err)
	server, err = ln.Accept()
	must(r.t, err)
	for _, conn := range []net.Conn{client, server} {
		must(r.t, conn.SetDeadline(time.Now().Add(2*patience)))
		r.t.Cleanup(func() { conn.Close() })
	}
	go func() {
		for err := error(nil); err == nil; {
			_, err = server.Write(block)
		}
	}()
	return client, server
}

// readUntil checks the blocks of a download until a condition holds, and returns their bytes.
func (r *rig) readUntil(what string, client net.Conn, block []byte, ok func() bool) (n uint64) {
	r.t.Helper()
	got := make([]byte, len(block))
	r.eventually(what, func() bool {
		for range 64 {
			if _, err := io.ReadFull(client, got); err != nil || !bytes.Equal(got, block) {
				r.t.Fatalf("waiting for %s, the download broke: %v", what, err)
			}
			n += uint64(len(block))
		}
		return ok()
	})
	return n
}

func randomBlock() []byte {
	block := make([]byte, 256<<10)
	rand.Read(block)
	return block
}

// withoutOffload makes the host compute checksums and cut segments, so that the ends check them.
func (r *rig) withoutOffload() {
	r.host.sh("ethtool -K up0 tx off >/dev/null; ethtool -K work0 tx off >/dev/null")
	r.world.sh("ip link set eth0 gso_max_segs 2")
}

func (r *rig) carrying() bool { return counted(r.lanes(), "carried") > 1000 }
func (r *rig) laneless() bool { return r.lanes() == "" }

func TestALaneCarriesAStreamUntilItsRuleGoes(t *testing.T) {
	testenv.Tool(t, "ethtool")
	if !isolated(t) {
		return
	}
	r := newRig(t)
	r.withoutOffload()
	rules := []string{"tcp://" + db4 + ":7000", "tcp://[" + db6 + "]:7000"}
	e, _ := r.start(routed, rules...)
	for _, host := range []string{db4, db6} {
		must(t, e.Apply(t.Context(), only(t, rules...)))
		block := randomBlock()
		client, _ := r.download(host, 7000, block)
		read := r.readUntil("a lane", client, block, r.carrying)
		r.host.sh("nft flush ruleset")
		if !r.carrying() {
			t.Error("the lane does not belong to the gateway's process, so it would outlive it")
		}

		must(t, e.Apply(t.Context(), only(t, append(rules, "other.test")...)))
		read += r.readUntil("a lane after an edit", client, block, r.carrying)
		r.await("every byte", func(e egress.Event) bool {
			return e.Address == addr(host) && e.Verdict == egress.Allowed && e.Bytes >= read
		})

		must(t, e.Apply(t.Context(), only(t)))
		if !r.laneless() {
			t.Errorf("a lane outlived its rule: %s", r.lanes())
		}
		if _, err := io.Copy(io.Discard, client); !errors.Is(err, unix.ECONNRESET) {
			t.Errorf("the download from %s ended with %v, want a reset", host, err)
		}
	}
}

func TestAStreamEndsThroughItsLane(t *testing.T) {
	testenv.Tool(t, "ethtool")
	if !isolated(t) {
		return
	}
	r := newRig(t)
	r.withoutOffload()
	r.start(routed, "tcp://"+db4+":7000")
	for _, want := range []error{nil, unix.ECONNRESET} {
		block := randomBlock()
		client, server := r.download(db4, 7000, block)
		r.readUntil("a lane", client, block, r.carrying)
		if want != nil {
			must(t, server.(*net.TCPConn).SetLinger(0))
		}
		server.Close()
		if _, err := io.Copy(io.Discard, client); !errors.Is(err, want) {
			t.Errorf("the download ended with %v, want %v", err, want)
		}
		client.Close()
		r.eventually("the lane to close", r.laneless)
	}
	if refused := r.find(func(e egress.Event) bool { return e.Verdict == egress.Denied }); len(refused) > 0 {
		t.Errorf("the stream's own packets were refused: %+v", refused)
	}
}

func TestALaneYieldsToWhatElseTheHostDoes(t *testing.T) {
	testenv.Tool(t, "ethtool")
	if !isolated(t) {
		return
	}
	r := newRig(t)
	r.withoutOffload()
	r.host.sh(`nft 'add table inet idle; add chain inet idle transit { type filter hook forward priority 0; }
		add chain inet idle own { type filter hook input priority 0; }; add rule inet idle own tcp dport 9 drop'`)
	e, _ := r.start(routed, "tcp://"+db4+":7000")
	block := randomBlock()
	client, _ := r.download(db4, 7000, block)
	for _, change := range [][2]string{
		{"nft add rule inet idle transit tcp dport 9 drop", "nft flush chain inet idle transit"},
		{"nft 'add table ip nat; add chain ip nat in { type nat hook prerouting priority 0; }; add rule ip nat in tcp dport 9 redirect'", "nft delete table ip nat"},
		{"ip rule add dport 9 prohibit", "ip rule del dport 9 prohibit"},
		{"ip xfrm policy add dst " + other4 + " dir out action block", "ip xfrm policy flush"},
		{"ip link set up0 mtu 1600", "ip link set up0 mtu 1500"},
		{"ip route add " + db4 + " via 198.18.0.2 mtu 1400", "ip route del " + db4},
	} {
		r.readUntil("a lane before "+change[0], client, block, r.carrying)
		r.host.sh("%s", change[0])
		r.readUntil("no lane after "+change[0], client, block, r.laneless)
		if _, err := e.kernel.(*netfilter).router.path(addr("10.9.0.2"), addr(db4)); err == nil {
			t.Errorf("a lane could open again after %s", change[0])
		}
		r.host.sh("%s", change[1])
	}
}

func TestAScanWhoseRepliesComeAnotherWayKeepsOutOfItsLane(t *testing.T) {
	testenv.Tool(t, "nmap")
	if !isolated(t) {
		return
	}
	r := newRig(t)
	r.host.sh(`sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0
		ip link add up1 type veth peer name eth1 netns %s; ip addr add 198.18.1.1/24 dev up1; ip link set up1 up`, r.world.path)
	r.world.sh(`sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.eth0.rp_filter=0
		ip addr add 198.18.1.2/24 dev eth1; ip link set eth1 up; ip route add 198.18.0.1 via 198.18.1.1`)
	r.start(routed, "target "+db4)
	if got, want := r.scan(db4, 20000), "22 open syn-ack, 80 open syn-ack, 443 open syn-ack, 5432 open syn-ack"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if lanes := r.lanes(); lanes == "" || counted(lanes, "carried") != 0 {
		t.Errorf("want a lane that carried nothing, got %q", lanes)
	}
}
