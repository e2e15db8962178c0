package demo

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

const (
	hostAddr = "198.18.0.2"
	// Resolver is the address of the world's name server.
	Resolver = "198.18.0.53"
)

var zone = map[string]string{apiHost: "198.18.0.10", dbHost: "198.18.0.11", trackerHost: "198.18.0.66"}

// A World is a name server, a web server and a database's port, in a network
// namespace that is the only place the caller's has a link to.
type World struct {
	// Root is the PEM certificate that the web server is verified with.
	Root []byte

	sockets []io.Closer
}

// StartWorld builds the world. The caller's network namespace must be empty.
func StartWorld() (*World, error) {
	cert, err := certificate()
	if err != nil {
		return nil, err
	}
	w := &World{Root: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]})}
	if err := inWorld(func() error { return w.serve(cert) }); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Close stops the servers.
func (w *World) Close() {
	for _, socket := range w.sockets {
		socket.Close()
	}
}

func (w *World) serve(cert tls.Certificate) error {
	names, err1 := net.ListenPacket("udp4", Resolver+":53")
	web, err2 := net.Listen("tcp4", ":443")
	db, err3 := net.Listen("tcp4", ":"+dbPort)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	server := &http.Server{Handler: http.HandlerFunc(orders), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	w.sockets = []io.Closer{names, server, db}
	// Each ends when its socket is closed.
	go func() { _ = dns.ActivateAndServe(nil, names, dns.HandlerFunc(answer)) }()
	go func() { _ = server.Serve(tls.NewListener(web, &tls.Config{Certificates: []tls.Certificate{cert}})) }()
	go greet(db)
	return nil
}

func answer(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	q := query.Question[0]
	name := dns.CanonicalName(q.Name)
	if addr, ok := zone[name[:len(name)-1]]; !ok {
		reply.Rcode = dns.RcodeNameError
	} else if q.Qtype == dns.TypeA {
		header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 300}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: netip.MustParseAddr(addr).AsSlice()}}
	}
	_ = w.WriteMsg(reply)
}

func orders(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, `{"orders":[{"id":17,"item":"padlock"},{"id":18,"item":"hinge"}]}`+"\n")
}

func greet(db net.Listener) {
	for {
		conn, err := db.Accept()
		if err != nil {
			return
		}
		_, _ = io.WriteString(conn, "database ready\n")
		conn.Close()
	}
}

func certificate() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "outlatch demo origin"},
		DNSNames:  []string{apiHost, trackerHost},
		NotBefore: time.Now().Add(-time.Hour),
		NotAfter:  time.Now().AddDate(0, 1, 0),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
