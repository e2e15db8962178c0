// Package certs makes the certificate authority and the leaves that it signs.
package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	authorityLife = 10 * 365 * 24 * time.Hour
	// backdate allows for a client whose clock is behind.
	backdate = 48 * time.Hour
)

// An Authority is a CA certificate with its key.
type Authority struct {
	cert  *x509.Certificate
	chain [][]byte // cert and its issuers
	key   crypto.Signer
}

// NewAuthority returns a new self-signed P-256 CA and its PKCS #8 key.
func NewAuthority(now time.Time) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		// Trust stores look a CA up by its subject, so two of ours must not share one.
		Subject:               pkix.Name{Organization: []string{"outlatch"}, CommonName: "outlatch CA " + strings.ToLower(rand.Text()[:8])},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(authorityLife),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	return encode("CERTIFICATE", certDER), encode("PRIVATE KEY", keyDER), nil
}

// ParseAuthority reads a CA, and checks that it can sign certificates now.
func ParseAuthority(certPEM, keyPEM []byte, now time.Time) (*Authority, error) {
	if strings.Contains(string(keyPEM), "ENCRYPTED") {
		return nil, errors.New("the CA key is encrypted; decrypt it with `openssl pkey`")
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("the CA must be a PEM certificate and its PEM key: %w", err)
	}
	cert, err := x509.ParseCertificate(pair.Certificate[0])
	if err != nil {
		return nil, err
	}
	key, ok := pair.PrivateKey.(crypto.Signer)
	switch {
	case !ok:
		return nil, errors.New("the CA key cannot sign")
	case !cert.IsCA || cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0:
		return nil, fmt.Errorf("%q is not a CA certificate: it needs CA:TRUE and keyCertSign", cert.Subject)
	case now.After(cert.NotAfter):
		return nil, fmt.Errorf("the CA expired on %s", cert.NotAfter.Format(time.DateOnly))
	case now.Before(cert.NotBefore):
		return nil, fmt.Errorf("the CA is not valid before %s; check the clock", cert.NotBefore.Format(time.RFC3339))
	}
	return &Authority{cert: cert, chain: pair.Certificate, key: key}, nil
}

// PEM returns the certificate, followed by its issuers.
func (a *Authority) PEM() []byte {
	var out []byte
	for _, der := range a.chain {
		out = append(out, encode("CERTIFICATE", der)...)
	}
	return out
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
