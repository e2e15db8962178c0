package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"path/filepath"
	"time"
)

// CA stands for a public certificate authority.
type CA struct {
	// File is the path of the certificate, as PEM.
	File string
	Pool *x509.CertPool

	lab  *Lab
	root tls.Certificate
}

// NewCA returns an authority that nothing trusts yet.
func (l *Lab) NewCA() *CA {
	l.t.Helper()
	name := l.unique("ca")
	ca := &CA{lab: l, Pool: x509.NewCertPool()}
	ca.root = ca.sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "lab " + name},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	})
	ca.Pool.AddCert(ca.root.Leaf)
	ca.File = l.WriteFile(filepath.Join(l.Dir, name+".crt"), encodePEM("CERTIFICATE", ca.root.Leaf.Raw))
	return ca
}

// Issue returns a server and client certificate for names and addresses.
func (ca *CA) Issue(hosts ...string) tls.Certificate {
	ca.lab.t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: hosts[0]},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.sign(template)
}

// IssueFiles is Issue for programs that read PEM files.
func (ca *CA) IssueFiles(hosts ...string) (certFile, keyFile string) {
	l := ca.lab
	l.t.Helper()
	cert := ca.Issue(hosts...)
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	l.check(err)
	base := filepath.Join(l.Dir, l.unique("leaf"))
	return l.WriteFile(base+".crt", encodePEM("CERTIFICATE", cert.Leaf.Raw)), l.WriteFile(base+".key", encodePEM("PRIVATE KEY", key))
}

// KeyFile writes the authority's own key as PEM, for a proxy that is to sign with it.
func (ca *CA) KeyFile() string {
	l := ca.lab
	l.t.Helper()
	key, err := x509.MarshalPKCS8PrivateKey(ca.root.PrivateKey)
	l.check(err)
	return l.WriteFile(ca.File+".key", encodePEM("PRIVATE KEY", key))
}

func (ca *CA) sign(template *x509.Certificate) tls.Certificate {
	ca.lab.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ca.lab.check(err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, signer := ca.root.Leaf, ca.root.PrivateKey
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	ca.lab.check(err)
	leaf, err := x509.ParseCertificate(der)
	ca.lab.check(err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
