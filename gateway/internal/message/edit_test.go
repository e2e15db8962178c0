package message

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/textproto"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/.ci/testenv"
	"github.com/outlatch/outlatch/gateway/api"
)

type set = map[string]string

// odd has what a library would tidy: spacing, case, repeats, blank values and bytes that are not UTF-8.
const odd = "POST /a%2fb/../c?x=1&y=&x=2&a+b=%7e HTTP/1.1\r\nhost:  a.test\r\nX-Dup: 1\r\nx-dup:2 \r\nCookie: s=1;t=\xff\r\n" +
	"cookie: u=3\r\ncontent-length: 004\r\n\r\n \xfe\x00\n"

const chunked = "PUT / HTTP/1.1\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1;e\r\nb\r\n0\r\nT: 1\r\n\r\n"

func TestEditChangesOnlyWhatItIsAsked(t *testing.T) {
	for _, c := range []struct {
		name, request string
		edit          api.Replay
		changes       []string // old, new, ...
	}{
		{"nothing", odd, api.Replay{}, nil},
		{"the same values", odd, api.Replay{Headers: set{"Host": "a.test"}, Cookies: set{"u": "3"}, Params: set{"y": ""}}, nil},
		{"method", odd, api.Replay{Method: "PURGE"}, []string{"POST", "PURGE"}},
		{"path", odd, api.Replay{URL: "/%2e%2e/a b#top"}, []string{"/a%2fb/../c?x=1&y=&x=2&a+b=%7e", "/%2e%2e/a%20b"}},
		{"URL", odd, api.Replay{URL: "HTTP://[::1]:81?q"}, []string{"/a%2fb/../c?x=1&y=&x=2&a+b=%7e", "/?q", "host:  a.test", "host: [::1]:81"}},
		{"URL with a Host of its own", chunked, api.Replay{URL: "http://b.test", Headers: set{"Host": "c.test"}}, []string{"chunked\r\n", "chunked\r\nHost: c.test\r\n"}},
		{"params", odd, api.Replay{Params: set{"x": "a&b", "a b": "z", "n": "é"}}, []string{"x=1", "x=a%26b", "&x=2", "", "%7e", "z&n=%C3%A9"}},
		{"first param", chunked, api.Replay{Params: set{"n": "1"}}, []string{"PUT /", "PUT /?n=1"}},
		{"no params", odd, api.Replay{RemoveParams: []string{"x", "y", "a b"}}, []string{"?x=1&y=&x=2&a+b=%7e", ""}},
		{"headers", odd, api.Replay{Headers: set{"X-DUP": "3", "New": ""}}, []string{"X-Dup: 1\r\nx-dup:2 ", "X-Dup: 3", "004\r\n", "004\r\nNew: \r\n"}},
		{"no header", odd, api.Replay{RemoveHeaders: []string{"X-dup"}}, []string{"X-Dup: 1\r\nx-dup:2 \r\n", ""}},
		{"cookies", odd, api.Replay{Cookies: set{"s": "a=b", "v": "4"}}, []string{"s=1", "s=a=b", "u=3", "u=3; v=4"}},
		{"fewer cookies", odd, api.Replay{RemoveCookies: []string{"s", "u"}}, []string{"s=1;", "", "cookie: u=3\r\n", ""}},
		{"first cookie", chunked, api.Replay{Cookies: set{"a": "1"}}, []string{"chunked\r\n", "chunked\r\nCookie: a=1\r\n"}},
		{"body", odd, api.Replay{Body: new("é")}, []string{"004", "2", " \xfe\x00\n", "é"}},
		{"empty body", odd, api.Replay{Body: new("")}, []string{"004", "0", " \xfe\x00\n", ""}},
		{"wrong length", odd, api.Replay{Headers: set{"Content-Length": "9"}}, []string{"004", "4"}},
		{"wrong length on purpose", odd, api.Replay{BodyBytes: []byte("x"), KeepFraming: true}, []string{" \xfe\x00\n", "x"}},
		{"chunked body", chunked, api.Replay{Body: new("xyz")}, []string{"Content-Encoding: gzip\r\n", "", "1\r\na\r\n1;e\r\nb\r\n0\r\nT: 1", "3\r\nxyz\r\n0"}},
		{"to a length", chunked, api.Replay{RemoveHeaders: []string{"Transfer-Encoding"}}, []string{"Transfer-Encoding: chunked", "Content-Length: 2", "1\r\na\r\n1;e\r\nb\r\n0\r\nT: 1\r\n\r\n", "ab"}},
		{"to chunks", odd, api.Replay{Headers: set{"Transfer-Encoding": "chunked"}}, []string{"content-length: 004", "Transfer-Encoding: chunked", " \xfe\x00\n", "4\r\n \xfe\x00\n\r\n0\r\n\r\n"}},
		{"raw chunks", chunked, api.Replay{Raw: []byte(chunked)}, nil},
		{"raw from an editor", "POST / HTTP/1.1\nA: b\n\nx\ny", api.Replay{Raw: []byte("-")}, []string{"\nA: b\n\n", "\r\nA: b\r\nContent-Length: 3\r\n\r\n"}},
		{"raw with no ending", "GET / HTTP/1.1\r\nA: b", api.Replay{Raw: []byte("-")}, []string{"A: b", "A: b\r\n\r\n"}},
	} {
		head, body := Split([]byte(c.request))
		got, err := Edit(head, body, c.edit)
		if want := strings.NewReplacer(c.changes...).Replace(c.request); string(got) != want {
			t.Errorf("%s: %v\ngot  %q\nwant %q", c.name, err, got, want)
		}
	}
}

func TestEditRefusesChangesThatSpill(t *testing.T) {
	for _, r := range []api.Replay{
		{Method: "GET /x"}, {URL: "/\r\nA: b"}, {Headers: set{"A": "b\nC: d"}}, {Headers: set{"A: b": "c"}},
		{Cookies: set{"a": "b; c=d"}}, {Body: new(""), BodyBytes: []byte{}},
	} {
		if got, err := Edit([]byte("GET / HTTP/1.1\r\n\r\n"), nil, r); err == nil {
			t.Errorf("%+v gave %q", r, got)
		}
	}
}

func TestCurlSendsTheSameRequest(t *testing.T) {
	testenv.Tool(t, "curl")
	type received struct {
		method, target, host, body string
		header                     http.Header
	}
	requests := make(chan received, 1)
	origin := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Header.Del("Content-Length")
		requests <- received{r.Method, r.RequestURI, r.Host, string(body), r.Header}
	}))
	defer origin.Close()

	const target = "/a/../[1-2]{b}?q='$(false)'"
	const fields = "Host: other.test\r\nX-Shell: '`false` $HOME \\\r\nX-Empty:\r\nX-Odd: a\tb\xff\r\n@/dev/zero: x\r\n\r\n"
	header := http.Header{"X-Shell": {"'`false` $HOME \\"}, "X-Empty": {""}, "X-Odd": {"a\tb\xff"}}
	for _, c := range [][2]string{{"GET", ""}, {"HEAD", ""}, {"DELETE", ""}, {"GET", "@/dev/zero it's"}, {"POST", "-\x00\x1b[2J%s\\n'\xff1\n\n"}} {
		command := Curl(origin.URL+target, []byte(c[0]+" / HTTP/1.1\r\n"+fields), []byte(c[1]))
		shell := exec.Command("sh", "-c", command)
		shell.Env = append(shell.Environ(), "no_proxy=*")
		if out, err := shell.CombinedOutput(); err != nil {
			t.Fatalf("%s\n%v: %s", command, err, out)
		}
		if got, want := <-requests, (received{c[0], target, "other.test", c[1], header}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s\ngot  %q\nwant %q", command, got, want)
		}
	}
}

func TestCurlKeepsATargetThatNoURLCanHold(t *testing.T) {
	testenv.Tool(t, "curl")
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	lines := make(chan string, 1)
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			head := textproto.NewReader(bufio.NewReader(conn))
			line, _ := head.ReadLine()
			_, _ = head.ReadMIMEHeader()
			lines <- line
			_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
			conn.Close()
		}
	}()
	for _, target := range []string{"*", "/a#b", "/a b?c= d", "/\xff\x1b", "/é", "http://other.test/x"} {
		want := "OPTIONS " + target + " HTTP/1.1"
		command := Curl("http://"+ln.Addr().String()+"/"+strings.TrimPrefix(target, "/"), []byte(want+"\r\n\r\n"), nil)
		shell := exec.Command("sh", "-c", command)
		shell.Env = append(shell.Environ(), "no_proxy=*")
		if out, err := shell.CombinedOutput(); err != nil {
			t.Errorf("%s\n%v: %s", command, err, out)
		} else if got := <-lines; got != want {
			t.Errorf("%s\ngot  %q\nwant %q", command, got, want)
		}
	}
}
