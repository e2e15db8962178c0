package certs

import (
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/outlatch/outlatch/.ci/testenv"
)

func newMinter(t *testing.T, now *time.Time) *Minter {
	t.Helper()
	certPEM, keyPEM, err := NewAuthority(*now)
	if err != nil {
		t.Fatal(err)
	}
	a, err := ParseAuthority(certPEM, keyPEM, *now)
	if err != nil {
		t.Fatal(err)
	}
	m, err := NewMinter(a, func() time.Time { return *now })
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func leafFor(t *testing.T, m *Minter, host string) *x509.Certificate {
	t.Helper()
	pair, err := m.Leaf(host)
	if err != nil {
		t.Fatal(err)
	}
	cert, err := x509.ParseCertificate(pair.Certificate[0])
	if err != nil {
		t.Fatal(err)
	}
	return cert
}

func TestOpenSSLAcceptsLeavesInStrictMode(t *testing.T) {
	openssl, now := testenv.Tool(t, "openssl"), time.Now()
	m, ca := newMinter(t, &now), filepath.Join(t.TempDir(), "ca.crt")
	if err := os.WriteFile(ca, m.authority.PEM(), 0o600); err != nil {
		t.Fatal(err)
	}
	for host, check := range map[string]string{
		"py.test": "-verify_hostname", strings.Repeat("a.", 100) + "test": "-verify_hostname", "198.18.0.1": "-verify_ip", "2001:db8::1": "-verify_ip",
	} {
		cmd := exec.Command(openssl, "verify", "-x509_strict", "-purpose", "sslserver", "-auth_level", "3", check, host, "-CAfile", ca)
		cmd.Stdin = strings.NewReader(string(encode("CERTIFICATE", leafFor(t, m, host).Raw)))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v: %s", host, err, out)
		}
	}
}

func TestLeafIsRenewedBeforeItExpires(t *testing.T) {
	now := time.Now()
	m := newMinter(t, &now)
	first := leafFor(t, m, "api.test")
	if now = now.Add(time.Hour); !leafFor(t, m, "api.test").Equal(first) {
		t.Error("the leaf was not cached")
	}
	for range 400 {
		now = now.Add(7 * time.Hour)
		if leaf := leafFor(t, m, "api.test"); leaf.NotAfter.Sub(now) < time.Hour || leaf.NotAfter.Sub(leaf.NotBefore) > 200*24*time.Hour {
			t.Fatalf("at %v the leaf is valid from %v to %v", now, leaf.NotBefore, leaf.NotAfter)
		}
	}
	now = now.Add(authorityLife)
	if _, err := m.Leaf("api.test"); err == nil || !strings.Contains(err.Error(), "the CA expired") {
		t.Errorf("after the CA's end: %v", err)
	}
}

func TestCacheIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	now := time.Now()
	m := newMinter(t, &now)
	hot, _ := m.Leaf("hot.test")
	for i := range 2*generation + 100 {
		_, _ = m.Leaf(strconv.Itoa(i) + ".test")
		if again, _ := m.Leaf("hot.test"); again != hot {
			t.Fatalf("the leaf in use was dropped after %d others", i)
		}
	}
	if n := len(m.recent) + len(m.older); n > 2*generation {
		t.Errorf("the cache holds %d", n)
	}
}
