package mitm

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/outlatch/outlatch/egress"
)

func TestCertificateSuitsTheNameThatTheClientUsed(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("a", 60) + ".long.test"
	w := newWorld(t, allow("old.test", "app.test", "198.18.0.7", "[2001:db8::1]", "bücher.test", "my_svc.test", long))
	for _, c := range []struct{ connect, sni, verify, originSNI string }{
		{"old.test", "", "old.test", "old.test"},
		{"198.18.0.7", "", "198.18.0.7", ""},
		{"198.18.0.7", "app.test", "app.test", "app.test"},
		{"2001:db8::1", "", "2001:db8::1", ""},
		{"xn--bcher-kva.test", "xn--bcher-kva.test", "xn--bcher-kva.test", "xn--bcher-kva.test"},
		{"my_svc.test", "MY_svc.test", "my_svc.test", "my_svc.test"},
		{long, long, long, long},
	} {
		w.web(c.connect, false, func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.TLS.ServerName) })
		p := must(must(w.tryDial(connect, c.connect, 443)).startTLS(&tls.Config{ServerName: c.sni, InsecureSkipVerify: true}))
		leaf := p.Conn.(*tls.Conn).ConnectionState().PeerCertificates[0]
		if _, err := leaf.Verify(x509.VerifyOptions{DNSName: c.verify, Roots: w.gatewayRoots}); err != nil {
			t.Error(err)
		}
		p.send(request(must(egress.ParseHost(c.verify)).JoinPort(443), "/")).reply().assert(t, 200, c.originSNI)
	}
}

func TestClientThatRefusesTheCertificateLeavesARecord(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := newWorld(t, allow("api.test"))
		if _, err := must(w.tryDial(d, "api.test", 443)).startTLS(&tls.Config{ServerName: "api.test", RootCAs: w.publicRoots}); err == nil {
			t.Fatal("the handshake succeeded")
		}
		x := w.tunnel()
		assertEqual(t, "record", x.Host+" "+x.ErrorCode, "api.test tls")
		assertContains(t, x.Error, "refused the gateway's certificate", "outlatch ca", "passthrough")
		assertEqual(t, "counted", w.proxy.Stats().TLSErrors, 1)

		// Node checks the certificate only after the handshake.
		w.dial(d, "api.test", 443).Close()
		assertNote(t, w.tunnel(), "outlatch ca")
	})
}

func TestSessionsAreResumedOnBothSides(t *testing.T) {
	w := newWorld(t, allow("api.test"))
	w.web("api.test", false, func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.TLS.DidResume) })
	c := w.httpClient(transparent, false)
	c.Transport.(*http.Transport).TLSClientConfig.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	for _, resumed := range []bool{false, true} {
		r := get(t, c, "https://api.test/", "Connection", "close")
		r.assert(t, 200, fmt.Sprint(resumed))
		assertEqual(t, "the client resumed", r.TLS.DidResume, resumed)
	}
}

func TestTargetsFaultsAreAcceptedAndNoted(t *testing.T) {
	w := newWorld(t, allow("target lab.test", "strict.test"))
	for _, host := range []string{"lab.test", "strict.test"} {
		cfg := &tls.Config{Certificates: []tls.Certificate{*must(w.issuer.Leaf("wrong.test"))}, MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS10}
		w.accept(tls.NewListener(w.listen(host, 443), cfg), answerAll)
	}
	c := w.httpClient(connect, false)
	for range 2 {
		get(t, c, "https://lab.test/").assert(t, 200, "ok")
		x := w.exchange("/")
		assertNote(t, x, "wrong.test")
		assertNote(t, x, "TLS 1.0")
	}
	get(t, c, "https://strict.test/").assertGatewayError(t, 502, "tls")
}

func TestClientCertificateGoesOnlyToItsHosts(t *testing.T) {
	w := newWorld(t, allow("*.test"), func(w *world, cfg *Config) {
		cfg.ClientCertificates = []ClientCertificate{{Hosts: []string{"MTLS.test"}, Certificate: *must(w.issuer.Leaf("me"))}}
	})
	for _, host := range []string{"mtls.test", "nosy.test"} {
		cfg := w.tlsFor(host)
		cfg.ClientAuth = tls.RequireAnyClientCert
		w.accept(tls.NewListener(w.listen(host, 443), cfg), func(p *peer) {
			answerAll(p)
			_, _ = p.Conn.(*tls.Conn).NetConn().Read(make([]byte, 4096)) // so that closing does not reset
		})
	}
	c := w.httpClient(connect, false)
	get(t, c, "https://mtls.test/").assert(t, 200, "ok")
	get(t, c, "https://nosy.test/").assertGatewayError(t, 502, "tls", "client certificate")
}

func TestPassthrough(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		w := newWorld(t, nil)
		pinned := must(ruleOf("pinned.test").With(egress.Options{Passthrough: true}))
		w.setRules(pinned, ruleOf("seen.test"))
		w.web("pinned.test", false, says("pinned"))
		w.web("seen.test", false, says("seen"))
		trusting := func(roots *x509.CertPool, to, name string) *peer {
			return must(must(w.tryDial(d, to, 443)).startTLS(&tls.Config{ServerName: name, RootCAs: roots})).send(request(name, "/"))
		}
		p := trusting(w.publicRoots, "pinned.test", "pinned.test")
		p.reply().assert(t, 200, "pinned")
		// The name does not make a tunnel to some other allowed host.
		trusting(w.publicRoots, "seen.test", "pinned.test").reply().assert(t, 200, "pinned")
		// Plain HTTP is still read, and so is TLS that names nobody.
		w.dial(d, "pinned.test", 80).send(request("pinned.test", "/plain")).reply().assert(t, 200, "pinned")
		w.exchange("/plain")
		must(must(w.tryDial(d, "pinned.test", 443)).startTLS(&tls.Config{InsecureSkipVerify: true})).send(request("pinned.test", "/nameless")).reply()
		w.exchange("/nameless")

		w.setRules(ruleOf("pinned.test"))
		assertEqual(t, "after passthrough was turned off", p.rest(), "")
		x := w.tunnel()
		assertEqual(t, "record", fmt.Sprint(x.Host, x.TLS, x.Bytes > 0), fmt.Sprint("pinned.test", true, true))
	})
}

func TestForeignALPNToATargetIsTunnelled(t *testing.T) {
	w := newWorld(t, allow("target lab.test"))
	w.accept(tls.NewListener(w.listen("lab.test", 443), w.tlsFor("lab.test", "mqtt")), echo)
	p := must(must(w.tryDial(transparent, "lab.test", 443)).startTLS(&tls.Config{ServerName: "lab.test", RootCAs: w.publicRoots, NextProtos: []string{"mqtt"}}))
	p.send("x").expect("x")
}

func TestCAIsCreatedOnceAndKeptPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	first := must(LoadOrCreateCA(dir))
	assertEqual(t, "certificate", string(must(LoadOrCreateCA(dir)).PEM()), string(first.PEM()))
	if string(must(LoadOrCreateCA(t.TempDir())).PEM()) == string(first.PEM()) {
		t.Error("two folders share a CA")
	}
	if mode := must(os.Stat(filepath.Join(dir, "ca.key"))).Mode(); mode.Perm() != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the key's mode is %v", mode)
	}
	os.Remove(filepath.Join(dir, "ca.key"))
	_, err := LoadOrCreateCA(dir)
	assertContains(t, fmt.Sprint(err), "ca.key", "remove")
}

func TestIntermediateCAIsSentWithTheLeaf(t *testing.T) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	named := func(name string) *x509.Certificate {
		return &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().Add(time.Hour)}
	}
	rootKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	root := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, named("root"), named("root"), rootKey.Public(), rootKey))))
	ca := must(LoadCA(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, named("team"), root, key.Public(), rootKey))}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})))
	w := newWorld(t, allow("api.test"), func(w *world, cfg *Config) {
		cfg.CA, w.gatewayRoots = ca, x509.NewCertPool()
		w.gatewayRoots.AddCert(root)
	})
	w.web("api.test", false, says("ok"))
	get(t, w.httpClient(connect, false), "https://api.test/").assert(t, 200, "ok")
}

func TestLoadCA(t *testing.T) {
	encode := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	ec, rsaKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), must(rsa.GenerateKey(rand.Reader, 2048))
	cert := func(key, public any, isCA bool, life time.Duration) []byte {
		c := &x509.Certificate{IsCA: isCA, BasicConstraintsValid: true, NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(life)}
		return encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, c, c, public, key)))
	}
	good, pkcs8 := cert(ec, ec.Public(), true, time.Hour), encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(ec)))
	pkcs1 := encode("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey))
	for name, c := range map[string]struct {
		cert, key []byte
		want      string
	}{
		"PKCS #8":   {good, pkcs8, "<nil>"},
		"SEC 1":     {good, append(encode("EC PARAMETERS", []byte{6}), encode("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(ec)))...), "<nil>"},
		"PKCS #1":   {cert(rsaKey, rsaKey.Public(), true, time.Hour), pkcs1, "<nil>"},
		"one file":  {append(pkcs8, good...), append(pkcs8, good...), "<nil>"},
		"wrong key": {good, pkcs1, "does not match"},
		"a leaf":    {cert(ec, ec.Public(), false, time.Hour), pkcs8, "not a CA"},
		"expired":   {cert(ec, ec.Public(), true, -time.Hour), pkcs8, "expired"},
		"encrypted": {good, encode("ENCRYPTED PRIVATE KEY", []byte{1}), "decrypt"},
	} {
		ca, err := LoadCA(c.cert, c.key)
		assertContains(t, name+": "+fmt.Sprint(err), c.want)
		if err == nil && strings.Contains(string(ca.PEM()), "KEY") {
			t.Errorf("%s: PEM gives the key away", name)
		}
	}
}
