package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A Secret is a value that the gateway puts into requests to its hosts, where
// the workload wrote a placeholder. It comes from File, or else from the
// variable Env, which is Name unless given.
type Secret struct {
	Name  string        `toml:"name"`
	Hosts []HostPattern `toml:"hosts"`
	Env   string        `toml:"env"`
	File  string        `toml:"file"`
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// ParseSecret reads NAME@HOST[,HOST…].
func ParseSecret(text string) (Secret, error) {
	name, hosts, ok := strings.Cut(strings.TrimSpace(text), "@")
	if !ok || !variableName.MatchString(name) {
		// The text is not repeated: it may be the value, given by mistake.
		return Secret{}, errors.New("write NAME@HOST, where NAME is the variable that holds the value, as in API_KEY@api.example.com")
	}
	s := Secret{Name: name}
	for text := range strings.SplitSeq(hosts, ",") {
		var host HostPattern
		if err := host.UnmarshalText([]byte(text)); err != nil {
			return Secret{}, err
		}
		s.Hosts = append(s.Hosts, host)
	}
	return s, nil
}

func (s *Secret) check() error {
	switch {
	case !variableName.MatchString(s.Name):
		return errors.New(`a secret needs the name of a variable, as in name = "API_KEY"`)
	case len(s.Hosts) == 0:
		return fmt.Errorf(`the secret %s needs the hosts that may see it, as in hosts = ["api.example.com"]`, s.Name)
	case s.Env != "" && s.File != "":
		return fmt.Errorf("the secret %s has both env and file; keep one", s.Name)
	}
	return nil
}

// Placeholder is what the workload holds in place of the value. No name has a
// hyphen, so no placeholder is part of another.
func (s *Secret) Placeholder() string { return "outlatch-" + s.Name + "-placeholder" }

// Variable returns the variable that holds the value, or "" if a file does.
func (s *Secret) Variable() string {
	switch {
	case s.File != "":
		return ""
	case s.Env != "":
		return s.Env
	}
	return s.Name
}

// Value reads the secret.
func (s *Secret) Value() (string, error) {
	value, err := ReadValue(s.Variable(), s.File)
	if err == nil && !httpguts.ValidHeaderFieldValue(value) {
		err = errors.New("its value holds a line break or control character, so it cannot go into a header")
	}
	if err != nil {
		return "", fmt.Errorf("the secret %s: %w", s.Name, err)
	}
	return value, nil
}

// ReadValue reads a value that is kept out of the configuration, from a file
// if one is named and else from a variable. It may not be empty.
func ReadValue(variable, file string) (string, error) {
	value, from := os.Getenv(variable), "$"+variable
	if file != "" {
		content, err := os.ReadFile(file)
		if err != nil {
			return "", err
		}
		value, from = strings.TrimPrefix(string(content), utf8BOM), file
	}
	if value = strings.TrimSpace(value); value != "" {
		return value, nil
	}
	if file == "" && os.Getenv("SUDO_UID") != "" {
		return "", fmt.Errorf("%s is not set; sudo drops variables unless given --preserve-env=%s", from, variable)
	}
	return "", fmt.Errorf("%s is empty or not set", from)
}
