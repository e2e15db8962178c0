// Package inject puts secrets into requests and keeps them out of what comes back.
package inject

import (
	"encoding/base64"
	"strings"

	"github.com/outlatch/outlatch/mitm/internal/http1"
)

// A Secret is a value and the placeholder that stands for it.
type Secret struct{ Placeholder, Value string }

// Into returns the head with the secret's value wherever a field held its
// placeholder, plainly or inside Basic credentials. If none did, it returns h.
func (s Secret) Into(h *http1.Head) *http1.Head {
	return h.Edit(func(f http1.Field) string {
		name, value, ok := strings.Cut(f.Line, ":")
		if !ok || f.Is("host") || f.Is("content-length") || f.Is("transfer-encoding") {
			return f.Line
		}
		if token, plain := BasicCredentials(f.Value); strings.Contains(plain, s.Placeholder) {
			plain = strings.ReplaceAll(plain, s.Placeholder, s.Value)
			return name + ":" + strings.Replace(value, token, base64.StdEncoding.EncodeToString([]byte(plain)), 1)
		}
		// A line end in the value would begin a field, or a request, of its own.
		if !strings.Contains(value, s.Placeholder) || strings.ContainsAny(s.Value, "\r\n\x00") {
			return f.Line
		}
		return name + ":" + strings.ReplaceAll(value, s.Placeholder, s.Value)
	}, "")
}

// BasicCredentials returns the token of a Basic authorization value and its "user:password".
func BasicCredentials(value string) (token, plain string) {
	scheme, token, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "basic") {
		return "", ""
	}
	token = strings.TrimSpace(token)
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(token, "="))
	if err != nil {
		return "", ""
	}
	return token, string(decoded)
}
