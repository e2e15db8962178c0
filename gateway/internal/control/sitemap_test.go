package control

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/gateway/api"
)

func TestSitemap(t *testing.T) {
	w, ctx := newWorkbench(t), t.Context()
	for _, r := range [][2]string{
		{"GET https://a.test/api/users?page=2"}, {"GET https://a.test/"}, {"GET https://a.test/api/users?page=1"}, {"GET https://a.test/api/users?page=1"},
		{"POST https://a.test/api/users", `{"n": 1}`}, {"POST https://a.test/api/users", `{"n": 2}`}, {"POST https://a.test/api/users", `{"n": 1}`},
		{"GET https://a.test/api/"}, {"GET https://a.test/api"}, {"GET https://a.test/apis//x"}, {"GET http://a.test/"},
	} {
		w.add(httpExchange(r[0], r[1], ""))
	}
	w.add(httpExchange("GET https://no.test/", "", ""), asDenied)
	list := func(q api.SitemapQuery) api.Sitemap {
		page, err := w.Sitemap(ctx, q)
		w.ok(err)
		return page
	}

	whole := list(api.SitemapQuery{All: true}).Entries
	var tree strings.Builder
	for _, e := range whole {
		fmt.Fprintf(&tree, "\n%s%s %s: %d, last %d", strings.Repeat("  ", e.Depth), e.Kind, e.Label, e.Count, e.Request.ID)
	}
	w.equal("tree", tree.String(), `
DOMAIN a.test: 10, last 10
  DIRECTORY api: 7, last 8
    REQUEST /: 1, last 8
    REQUEST users: 3, last 4
      REQUEST_QUERY page=1: 2, last 4
      REQUEST_QUERY page=2: 1, last 1
    REQUEST users: 3, last 7
      REQUEST_BODY {"n": 1}: 2, last 7
      REQUEST_BODY {"n": 2}: 1, last 6
  DIRECTORY apis: 1, last 10
    DIRECTORY /: 1, last 10
      REQUEST x: 1, last 10
  REQUEST /: 1, last 2
  REQUEST api: 1, last 9
DOMAIN a.test: 1, last 11
  REQUEST /: 1, last 11`)

	var walked []api.SitemapEntry
	var walk func(parent int64) int
	walk = func(parent int64) int {
		level := list(api.SitemapQuery{Parent: parent})
		for _, e := range level.Entries {
			walked = append(walked, e)
			w.equal("has descendants", e.HasDescendants, walk(e.ID) > 0)
			detail, err := w.SitemapEntry(ctx, e.ID, 0)
			w.ok(err)
			w.equal("entry", detail.Entry, e)
			w.equal("requests", []any{len(detail.Requests), detail.Requests[0]}, []any{e.Count, e.Request})
		}
		return level.Total
	}
	walk(0)
	w.equal("level by level", walked, whole)

	w.equal("second page", list(api.SitemapQuery{All: true, Page: 2, PageSize: 7}), api.Sitemap{Entries: whole[7:14], Total: 16, HasMore: true})
	w.equal("last page", list(api.SitemapQuery{All: true, Page: 3, PageSize: 7}), api.Sitemap{Entries: whole[14:], Total: 16})
	w.equal("past the end", list(api.SitemapQuery{Page: 1 << 30, PageSize: 1 << 30}), api.Sitemap{Entries: []api.SitemapEntry{}, Total: 2})

	w.add(httpExchange("GET https://a.test"+strings.Repeat("/d", 300)+"?q", "", ""))
	grown := list(api.SitemapQuery{Parent: whole[0].ID, All: true}).Entries
	w.equal("ids after more traffic", grown[0], whole[1])
	deepest := grown[len(grown)-3]
	detail, err := w.SitemapEntry(ctx, deepest.ID, 0)
	w.ok(err)
	w.equal("the end of a very deep path", detail.Entry.Kind, "REQUEST_QUERY")
	_, err = w.SitemapEntry(ctx, whole[0].ID+9, 0)
	w.fails(err, 404, "no sitemap entry")
}
