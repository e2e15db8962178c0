package config

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
)

// A placedError is a fault of the value at a place, whose line is looked up later.
type placedError struct {
	at  place
	err error
}

func (e *placedError) Error() string { return string(e.at) + ": " + e.err.Error() }
func (e *placedError) Unwrap() error { return e.err }

func (p place) wrap(err error) error { return &placedError{p, err} }

func (p place) errorf(format string, args ...any) error { return p.wrap(fmt.Errorf(format, args...)) }

// locate turns an error from decoding or checking text into one that starts with file:line.
func locate(path string, text []byte, err error) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return fmt.Errorf("%s:%d: %s", path, line, describeUnknownKey(unknown.Errors[0].Key()))
	}
	if decode, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := decode.Position()
		return fmt.Errorf("%s:%d:%d: %s", path, line, column, describeDecodeError(decode, text))
	}
	if placed, ok := errors.AsType[*placedError](err); ok {
		for _, s := range outlineOf(text) {
			if s.at.within(placed.at) {
				return fmt.Errorf("%s:%d: %w", path, lineNumber(text, s.start), placed)
			}
		}
	}
	// The decoder gives no position for a number that a value type refuses: find the shortest start of the text that fails so.
	pairs := slices.DeleteFunc(outlineOf(text), func(s span) bool { return s.kind != pair })
	i := sort.Search(len(pairs), func(i int) bool {
		failure := toml.Unmarshal(text[:pairs[i].end], new(Document))
		return failure != nil && failure.Error() == err.Error()
	})
	if i < len(pairs) {
		return fmt.Errorf("%s:%d: %s: %w", path, lineNumber(text, pairs[i].start), pairs[i].at, err)
	}
	return fmt.Errorf("%s: %w", path, err)
}

func describeUnknownKey(key []string) string {
	t := reflect.TypeFor[Document]()
	for i, name := range key {
		fields := fieldsOf(t)
		if next, ok := fields[strings.ToLower(name)]; ok {
			t = next
			continue
		}
		var known []string
		for field := range fields {
			known = append(known, field)
		}
		slices.Sort(known)
		for _, field := range known {
			if levenshtein.ComputeDistance(strings.ToLower(name), field) <= min(2, len(field)/3) {
				return fmt.Sprintf("unknown key %q; did you mean %q?", strings.Join(key[:i+1], "."), field)
			}
		}
		hint := "the keys here are " + strings.Join(known, ", ")
		if _, ok := fieldsOf(reflect.TypeFor[Egress]())[name]; ok && i == 0 {
			hint = "it belongs under [egress]"
		}
		return fmt.Sprintf("unknown key %q; %s", strings.Join(key[:i+1], "."), hint)
	}
	return fmt.Sprintf("unknown key %q", strings.Join(key, "."))
}

// fieldsOf returns the keys of a table, or of the tables of an array, with their types.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	fields := map[string]reflect.Type{}
	if t.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(t) {
			if name := field.Tag.Get("toml"); name != "" && name != "-" {
				fields[name] = field.Type
			}
		}
	}
	return fields
}

var typeMismatch = regexp.MustCompile(`cannot (?:decode TOML|store an?) ([a-z ]+?) (?:into|in) `)

// describeDecodeError replaces the decoder's talk of Go types with what to write.
func describeDecodeError(err *toml.DecodeError, text []byte) string {
	message := strings.TrimPrefix(err.Error(), "toml: ")
	if m := typeMismatch.FindStringSubmatch(message); m != nil && len(err.Key()) > 0 {
		t := reflect.TypeFor[Document]()
		for _, name := range err.Key() {
			if next, ok := fieldsOf(t)[strings.ToLower(name)]; ok {
				t = next
			}
		}
		key := strings.Join(err.Key(), ".")
		return fmt.Sprintf("%s takes %s; this %s does not fit", key, describeType(t, key), m[1])
	}
	number, _ := err.Position()
	lines := strings.Split(string(text), "\n")
	switch line := strings.TrimSuffix(lines[min(number, len(lines))-1], "\r"); {
	case strings.ContainsAny(line, "“”‘’"):
		return message + `; TOML needs straight quotes (")`
	case strings.Contains(line, "\u00a0"):
		return message + "; the line holds a no-break space, as text from a web page may: type an ordinary one"
	case strings.HasPrefix(line, "```"):
		return message + "; remove the Markdown fence"
	case strings.Contains(line, "\r"):
		return message + "; save the file with LF or CRLF line ends"
	}
	return message
}

func describeType(t reflect.Type, key string) string {
	switch {
	case t.Kind() == reflect.Slice && len(fieldsOf(t)) > 0:
		return fmt.Sprintf("tables, each under [[%s]]", key)
	case t.Kind() == reflect.Slice:
		return `a list, as in ["a", "b"]`
	case t.Kind() == reflect.Map, len(fieldsOf(t)) > 0:
		return fmt.Sprintf("one table, under [%s]", key)
	case t.Kind() == reflect.Bool:
		return "true or false, without quotes"
	case t.Kind() == reflect.Uint32:
		return "a whole number, without quotes"
	}
	return "text in quotes"
}
