package certs

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"sync"
	"time"
)

const (
	// leafLife is well under the 200 days that Chromium accepts.
	leafLife    = 30 * 24 * time.Hour
	renewBefore = 24 * time.Hour
	// generation is half the size of the cache.
	generation    = 2048
	maxCommonName = 64
)

// A Minter issues a leaf for any host, from a bounded cache. All leaves share
// one key, which never leaves memory, so a new host costs a single signature.
type Minter struct {
	authority *Authority
	key       *ecdsa.PrivateKey
	keyID     []byte
	now       func() time.Time

	mu            sync.Mutex
	recent, older map[string]*leaf
}

type leaf struct {
	renew time.Time
	get   func() (*tls.Certificate, error)
}

// NewMinter returns a Minter that reads the time from now.
func NewMinter(a *Authority, now func() time.Time) (*Minter, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	point, err := key.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	id := sha256.Sum256(point)
	return &Minter{authority: a, key: key, keyID: id[:20], now: now, recent: map[string]*leaf{}}, nil
}

// Leaf returns a certificate for a canonical name or an address.
func (m *Minter) Leaf(host string) (*tls.Certificate, error) {
	now := m.now()
	if end := m.authority.cert.NotAfter; now.After(end) {
		return nil, fmt.Errorf("the CA expired on %s", end.Format(time.DateOnly))
	}
	m.mu.Lock()
	l, isRecent := m.recent[host]
	if !isRecent {
		l = m.older[host]
	}
	if l == nil || now.After(l.renew) {
		// Without its monotonic reading the time stays right across a suspend.
		l = &leaf{renew: now.Round(0).Add(leafLife - renewBefore)}
		l.get = sync.OnceValues(func() (*tls.Certificate, error) { return m.mint(host, now) })
	}
	if !isRecent && len(m.recent) == generation {
		m.recent, m.older = map[string]*leaf{}, m.recent
	}
	m.recent[host] = l
	m.mu.Unlock()
	return l.get()
}

func (m *Minter) mint(host string, now time.Time) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"outlatch"}, OrganizationalUnit: []string{"intercepted"}},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(leafLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		SubjectKeyId:          m.keyID,
	}
	if len(host) <= maxCommonName {
		template.Subject.CommonName = host
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, m.authority.cert, m.key.Public(), m.authority.key)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate for %s: %w", host, err)
	}
	chain := [][]byte{der}
	// A client has the root already, and sending it can make the client check the leaf twice.
	if ca := m.authority.cert; !bytes.Equal(ca.RawSubject, ca.RawIssuer) {
		chain = append(chain, m.authority.chain...)
	}
	return &tls.Certificate{Certificate: chain, PrivateKey: m.key}, nil
}
