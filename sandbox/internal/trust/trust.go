// Package trust builds the files and variables through which clients come to
// trust a gateway's certificate authority beside their usual roots.
package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

// The names of the files that [Files] returns.
const (
	CA        = "ca.crt"         // the authority alone
	Bundle    = "bundle.crt"     // the existing roots, then the authority
	JavaStore = "truststore.p12" // the bundle, for Java
)

// SystemBundles lists where Linux distributions and macOS keep their roots.
var SystemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/pki/tls/cacert.pem",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// bundleVariables each name a PEM file. Most replace a client's roots rather
// than add to them, so all get the bundle: hosts that the gateway passes
// through untouched must still verify.
var bundleVariables = []string{
	"SSL_CERT_FILE",
	"CURL_CA_BUNDLE",
	"GIT_SSL_CAINFO",
	"REQUESTS_CA_BUNDLE",
	"PIP_CERT",
	"NODE_EXTRA_CA_CERTS",
	"npm_config_cafile",
	"YARN_HTTPS_CA_FILE_PATH",
	"DENO_CERT",
	"CARGO_HTTP_CAINFO",
	"BUNDLE_SSL_CA_CERT",
	"AWS_CA_BUNDLE",
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	"CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
	"NIX_SSL_CERT_FILE",
	"HTTPLIB2_CA_CERTS",
	"HEX_CACERTS_PATH",
	"CODEX_CA_CERTIFICATE",
	"CONDA_SSL_VERIFY",
	"COMPOSER_CAFILE",
}

// Env returns the variables that point clients at the files in dir. Java's are
// apart, in [JavaOptions], because they share a variable with other settings.
func Env(dir string) []string {
	env := make([]string, len(bundleVariables))
	for i, name := range bundleVariables {
		env[i] = name + "=" + join(dir, Bundle)
	}
	return env
}

// JavaOptions returns the JAVA_TOOL_OPTIONS that select the store in dir.
func JavaOptions(dir string) []string {
	store := join(dir, JavaStore)
	if strings.ContainsAny(store, " \t'") {
		store = `"` + store + `"`
	}
	return []string{"-Djavax.net.ssl.trustStore=" + store, "-Djavax.net.ssl.trustStoreType=PKCS12"}
}

// join keeps dir's own separator, because dir may be a path in a Linux
// container while this program runs on Windows.
func join(dir, name string) string {
	if strings.HasPrefix(dir, "/") {
		return strings.TrimSuffix(dir, "/") + "/" + name
	}
	return dir + string(os.PathSeparator) + name
}

// Roots returns, as PEM, what clients on this machine trust already: the
// system's bundle and every bundle that environ names.
func Roots(environ []string) []byte {
	var files []string
	for _, path := range SystemBundles {
		if isRegular(path) {
			files = append(files, path)
			break
		}
	}
	for _, path := range Named(environ) {
		if !slices.Contains(files, path) && isRegular(path) {
			files = append(files, path)
		}
	}
	var roots []byte
	for _, path := range files {
		// A bundle that we cannot read, clients could not either.
		if data, err := os.ReadFile(path); err == nil {
			roots = append(append(roots, data...), '\n')
		}
	}
	return roots
}

// Named returns the bundles that environ names.
func Named(environ []string) (paths []string) {
	for _, pair := range environ {
		name, path, _ := strings.Cut(pair, "=")
		if slices.Contains(bundleVariables, name) && path != "" && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// Files returns the contents of [CA], [Bundle] and [JavaStore]. Both arguments
// are PEM. Only certificates are copied, so a key kept beside one stays behind.
func Files(ca, roots []byte) (map[string][]byte, error) {
	own := certificates(ca)
	if len(own) == 0 {
		return nil, errors.New("the gateway's CA holds no PEM certificate")
	}
	all := certificates(slices.Concat(roots, []byte("\n"), ca))
	entries := make([]pkcs12.TrustStoreEntry, len(all))
	for i, der := range all {
		// Left unparsed: Go refuses some old roots that Java accepts.
		entries[i] = pkcs12.TrustStoreEntry{Cert: &x509.Certificate{Raw: der}, FriendlyName: fmt.Sprint("root-", i)}
	}
	store, err := pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
	if err != nil {
		return nil, fmt.Errorf("making Java's trust store: %w", err)
	}
	return map[string][]byte{CA: encode(own), Bundle: encode(all), JavaStore: store}, nil
}

// certificates returns each distinct certificate of a PEM file, in order.
func certificates(text []byte) (ders [][]byte) {
	seen := map[string]bool{}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
			seen[string(block.Bytes)] = true
			ders = append(ders, block.Bytes)
		}
	}
	return ders
}

func encode(ders [][]byte) []byte {
	var text bytes.Buffer
	for _, der := range ders {
		text.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	return text.Bytes()
}
