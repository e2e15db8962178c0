package mitm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/outlatch/outlatch/mitm/internal/certs"
)

// A CA signs the certificates that a [Proxy] shows to its clients.
type CA struct {
	authority *certs.Authority
}

// LoadCA reads a certificate and its key, which may be in PKCS #8, SEC 1 or
// PKCS #1 form. If the CA is an intermediate, its issuers may follow it in certPEM.
func LoadCA(certPEM, keyPEM []byte) (*CA, error) {
	a, err := certs.ParseAuthority(certPEM, keyPEM, time.Now())
	if err != nil {
		return nil, err
	}
	return &CA{a}, nil
}

// LoadOrCreateCA loads ca.crt and ca.key from dir. If there is no certificate
// yet, it first creates a P-256 CA there.
func LoadOrCreateCA(dir string) (*CA, error) {
	certPath, keyPath := filepath.Join(dir, "ca.crt"), filepath.Join(dir, "ca.key")
	certPEM, err := os.ReadFile(certPath)
	if errors.Is(err, fs.ErrNotExist) {
		certPEM, err = createCA(certPath, keyPath)
	}
	if err != nil {
		return nil, fmt.Errorf("CA certificate: %w", err)
	}
	keyPEM, err := os.ReadFile(keyPath)
	if err != nil {
		return nil, fmt.Errorf("CA key: %w; restore it, or remove %s to get a new CA", err, certPath)
	}
	ca, err := LoadCA(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; remove it to get a new CA", certPath, err)
	}
	return ca, nil
}

// PEM returns the certificate, for clients to trust. It never includes the key.
func (ca *CA) PEM() []byte { return ca.authority.PEM() }

// createCA writes the certificate last, so that a crash leaves either a whole
// CA or one that nobody can have trusted yet.
func createCA(certPath, keyPath string) ([]byte, error) {
	certPEM, keyPEM, err := certs.NewAuthority(time.Now())
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(certPath), 0o700); err != nil {
		return nil, err
	}
	if err := writeWhole(keyPath, keyPEM, 0o600); err != nil {
		return nil, err
	}
	return certPEM, writeWhole(certPath, certPEM, 0o644)
}

func writeWhole(path string, data []byte, mode fs.FileMode) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".ca-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
