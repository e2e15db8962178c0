package message

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/outlatch/outlatch/gateway/api"
)

// Edit returns a request with a replay's changes made and every other byte as
// it was. An absolute URL sets the target and the Host field; where to connect
// is the caller's concern.
func Edit(headText, body []byte, r api.Replay) ([]byte, error) {
	if err := checkEdits(r); err != nil {
		return nil, err
	}
	if r.Raw != nil && !r.KeepFraming && !bytes.Contains(headText, []byte("\r")) { // typed in an editor
		headText = bytes.ReplaceAll(headText, []byte("\n"), []byte("\r\n"))
	}
	head := ParseHead(headText)
	framing := func() string { return fmt.Sprint(head.Values("Content-Length"), head.Values("Transfer-Encoding")) }
	before := framing()
	payload, framed := body, false
	if head.Chunked() {
		if plain, _, whole := Dechunk(body); whole {
			payload, framed = plain, true
		}
	}

	replaced := r.Body != nil || r.BodyBytes != nil
	if replaced {
		if payload = r.BodyBytes; r.Body != nil {
			payload = []byte(*r.Body)
		}
		body, framed = payload, false
		head.Remove("Content-Encoding") // what people edit is the decoded body
	}
	editStart(head, r)
	editFields(head, r)

	switch {
	case r.KeepFraming, r.Raw == nil && !replaced && framing() == before:
	case head.Chunked():
		if head.Remove("Content-Length"); !framed {
			body = chunk(payload)
		}
	default:
		if body = payload; len(body) > 0 || head.Values("Content-Length") != nil {
			head.Set("Content-Length", strconv.Itoa(len(body)))
		}
	}
	return append(head.Bytes(), body...), nil
}

func chunk(payload []byte) []byte {
	if len(payload) == 0 {
		return []byte("0\r\n\r\n")
	}
	return fmt.Appendf(nil, "%x\r\n%s\r\n0\r\n\r\n", len(payload), payload)
}

// checkEdits refuses changes that would alter more of the request than they name.
func checkEdits(r api.Replay) error {
	const hint = "send raw bytes to break the rules on purpose"
	switch {
	case r.Body != nil && r.BodyBytes != nil:
		return api.Invalidf("give the body as text or as bytes, not both")
	case r.Method != "" && !httpguts.ValidHeaderFieldName(r.Method):
		return api.Invalidf("%q is not a method; %s", r.Method, hint)
	case strings.ContainsAny(r.URL, "\r\n"):
		return api.Invalidf("the URL has a line break; %s", hint)
	}
	for name, value := range r.Headers {
		if !httpguts.ValidHeaderFieldName(name) || strings.ContainsAny(value, "\r\n") {
			return api.Invalidf("header %q has a bad name or a line break; %s", name, hint)
		}
	}
	for name, value := range r.Cookies {
		if name == "" || strings.ContainsAny(name, "=") || strings.ContainsAny(name+value, ";\r\n") {
			return api.Invalidf("cookie %q has a bad name, a semicolon or a line break; %s", name, hint)
		}
	}
	return nil
}

// SplitURL divides a URL without cleaning or decoding it, and drops its
// fragment. One that starts with a slash has only a target.
func SplitURL(text string) (scheme, authority, target string) {
	text, _, _ = strings.Cut(strings.TrimSpace(text), "#")
	scheme, rest, absolute := strings.Cut(text, "://")
	if !absolute || strings.ContainsAny(scheme, "/?") {
		return "", "", text
	}
	end := strings.IndexAny(rest+"/", "/?")
	return strings.ToLower(scheme), rest[:end], "/" + strings.TrimPrefix(rest[end:], "/")
}

func editStart(head *Head, r api.Replay) {
	method, old, version := head.Start()
	target := old
	if r.URL != "" {
		var authority string
		if _, authority, target = SplitURL(r.URL); authority != "" {
			head.Set("Host", authority)
		}
		target = strings.ReplaceAll(target, " ", "%20")
	}
	if len(r.Params)+len(r.RemoveParams) > 0 {
		path, query, _ := strings.Cut(target, "?")
		if edited := params.edit(query, r.Params, r.RemoveParams); edited == "" && query != "" {
			target = path
		} else if edited != query {
			target = path + "?" + edited
		}
	}
	if r.Method != "" || target != old {
		head.SetStart(cmp.Or(r.Method, method), target, version)
	}
}

func editFields(head *Head, r api.Replay) {
	for _, name := range r.RemoveHeaders {
		head.Remove(name)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		head.Set(name, r.Headers[name])
	}
	if len(r.Cookies)+len(r.RemoveCookies) == 0 {
		return
	}
	// HTTP/2 clients send several Cookie fields. Each cookie is changed where it
	// is, and new ones join the last field.
	missing, left := maps.Clone(r.Cookies), len(head.Values("Cookie"))
	head.Rewrite("Cookie", func(old string) (string, bool) {
		set := map[string]string{}
		for pair := range strings.SplitSeq(old, ";") {
			name := cookies.nameOf(pair)
			if value, ok := r.Cookies[name]; ok {
				set[name] = value
				delete(missing, name)
			}
		}
		if left--; left == 0 {
			maps.Copy(set, missing)
			clear(missing)
		}
		value := cookies.edit(old, set, r.RemoveCookies)
		return strings.TrimSpace(value), value != ""
	})
	if len(missing) > 0 {
		head.Set("Cookie", cookies.edit("", missing, nil))
	}
}

// A pairList is the syntax of a list of name=value pairs.
type pairList struct {
	separator, padding string
	escaped            bool
}

var (
	params  = pairList{"&", "", true}
	cookies = pairList{";", " ", false}
)

func (l pairList) nameOf(pair string) string {
	name, _, _ := strings.Cut(strings.TrimSpace(pair), "=")
	if plain, err := url.QueryUnescape(name); l.escaped && err == nil {
		return plain
	}
	return name
}

func (l pairList) escape(s string) string {
	if l.escaped {
		return url.QueryEscape(s)
	}
	return s
}

// edit leaves one pair for each name in set, where the first was or else at the end.
func (l pairList) edit(list string, set map[string]string, remove []string) string {
	var pairs []string
	done := map[string]bool{}
	for pair := range strings.SplitSeq(list, l.separator) {
		name := l.nameOf(pair)
		value, changed := set[name]
		switch {
		case list == "", done[name]:
		case changed:
			written, _, _ := strings.Cut(pair, "=")
			pairs, done[name] = append(pairs, written+"="+l.escape(value)), true
		case !slices.Contains(remove, name):
			pairs = append(pairs, pair)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if !done[name] {
			pairs = append(pairs, l.padding+l.escape(name)+"="+l.escape(set[name]))
		}
	}
	return strings.TrimPrefix(strings.Join(pairs, l.separator), l.padding)
}
