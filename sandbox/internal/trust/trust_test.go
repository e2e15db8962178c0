package trust

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"software.sslmate.com/src/go-pkcs12"
)

func newCertificate(t *testing.T) []byte {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return encode([][]byte{der})
}

func TestBundleKeepsTheUsersRootsAndNoKey(t *testing.T) {
	ca, corporate := newCertificate(t), newCertificate(t)
	own := filepath.Join(t.TempDir(), "own.pem")
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("secret")})
	if err := os.WriteFile(own, slices.Concat(key, corporate, bytes.TrimSpace(corporate)), 0o600); err != nil {
		t.Fatal(err)
	}
	system := len(certificates(Roots(nil)))
	files, err := Files(ca, Roots([]string{"REQUESTS_CA_BUNDLE=" + own, "SSL_CERT_FILE=/absent"}))
	if err != nil {
		t.Fatal(err)
	}
	bundle := files[Bundle]
	if !bytes.HasSuffix(bundle, slices.Concat(corporate, ca)) || bytes.Count(bundle, []byte("BEGIN")) != system+2 {
		t.Errorf("want %d system roots, the user's and ours; got %d blocks", system, bytes.Count(bundle, []byte("BEGIN")))
	}
	if !bytes.Equal(files[CA], ca) {
		t.Error("the CA's own file holds something else")
	}
}

func TestJavaStoreHoldsTheBundle(t *testing.T) {
	files, err := Files(newCertificate(t), newCertificate(t))
	if err != nil {
		t.Fatal(err)
	}
	certs, err := pkcs12.DecodeTrustStore(files[JavaStore], "")
	if err != nil || len(certs) != 2 || !bytes.Equal(encode([][]byte{certs[0].Raw, certs[1].Raw}), files[Bundle]) {
		t.Errorf("got %d certificates, %v", len(certs), err)
	}
}

func TestACAWithNoCertificateIsRefused(t *testing.T) {
	if _, err := Files([]byte("not PEM"), newCertificate(t)); err == nil {
		t.Error("clients would have been given a bundle without the gateway's CA")
	}
}
