package caidomirror

import (
	"context"
	"errors"
	"slices"
	"strings"
)

// source is how Caido labels what the mirror sends. Of the values that fit,
// it is the one that HTTPQL can filter on.
const source = "PLUGIN"

// A summary is what Caido lists about a request, short of its bytes.
type summary struct {
	Host                string
	Port                int
	IsTLS               bool
	Method, Path, Query string
	Response            struct{ StatusCode, RoundtripTime int } // zero: none
}

// An exchange is a record in Caido's terms.
type exchange struct {
	summary
	request, response []byte
}

// A listed request is one that Caido holds.
type listed struct {
	summary
	ID     int64 `json:"id,string"`
	Source string
}

type project struct{ ID, Name string }

const currentProject = `query Project { currentProject { readOnly project { id name } } }`

// project returns the project that imports go to. Selection is instance-wide,
// so it is the operator's to make, never the mirror's.
func (c *client) project(ctx context.Context) (project, error) {
	var result struct {
		CurrentProject *struct {
			ReadOnly bool
			Project  project
		}
	}
	if err := c.call(ctx, currentProject, nil, &result); err != nil {
		return project{}, err
	}
	current := result.CurrentProject
	if current == nil {
		return project{}, blockedf(stateNoProject, "Caido has no project open; select one there")
	}
	current.Project.Name = excerpt(current.Project.Name)
	if current.ReadOnly {
		return project{}, blockedf(stateNoProject, "Caido's project %q is read-only; select another there", current.Project.Name)
	}
	return current.Project, nil
}

const createRequest = `mutation Create($input: CreateRequestInput!) { createRequest(input: $input) { id } }`

func (c *client) create(ctx context.Context, s shape, x *exchange) (int64, error) {
	var result struct {
		CreateRequest struct {
			ID int64 `json:"id,string"`
		}
	}
	err := c.call(ctx, createRequest, map[string]any{"input": s.input(x)}, &result)
	if err == nil && result.CreateRequest.ID == 0 {
		err = errors.New("createRequest returned no id")
	}
	return result.CreateRequest.ID, err
}

const createSitemapEntries = `mutation Map($id: ID!) { createSitemapEntries(requestId: $id) { error { ... on UserError { code } } } }`

func (c *client) addToSitemap(ctx context.Context, id int64) error {
	var result struct {
		CreateSitemapEntries struct{ Error *struct{ Code string } }
	}
	if err := c.call(ctx, createSitemapEntries, map[string]any{"id": formatID(id)}, &result); err != nil {
		return err
	}
	if e := result.CreateSitemapEntries.Error; e != nil {
		return &rejection{message: excerpt(e.Code)}
	}
	return nil
}

const newestRequests = `query Newest($first: Int!, $after: String) {
  requests(first: $first, after: $after, order: {by: ID, ordering: DESC}) {
    nodes { id source host port isTls method path query response { statusCode roundtripTime } }
    pageInfo { hasNextPage endCursor }
  }
}`

type requestPage struct {
	Nodes    []listed
	PageInfo struct {
		HasNextPage bool
		EndCursor   *string
	}
}

func (c *client) newest(ctx context.Context, first int, after *string) (requestPage, error) {
	var result struct{ Requests requestPage }
	err := c.call(ctx, newestRequests, map[string]any{"first": first, "after": after}, &result)
	return result.Requests, err
}

// lastID returns the id of the project's newest request, or 0.
func (c *client) lastID(ctx context.Context) (int64, error) {
	page, err := c.newest(ctx, 1, nil)
	if err != nil || len(page.Nodes) == 0 {
		return 0, err
	}
	return page.Nodes[0].ID, nil
}

// importedSince lists, oldest first, the imports with an id above the given one.
func (c *client) importedSince(ctx context.Context, id int64) ([]listed, error) {
	var found []listed
	var after *string
	for more := true; more; {
		page, err := c.newest(ctx, 50, after)
		if err != nil {
			return nil, err
		}
		more, after = page.PageInfo.HasNextPage && len(page.Nodes) > 0, page.PageInfo.EndCursor
		for _, n := range page.Nodes {
			if n.ID <= id {
				more = false
			} else if n.Source == source {
				found = append(found, n)
			}
		}
	}
	slices.Reverse(found)
	return found, nil
}

const requestBytes = `query Raw($id: ID!) { request(id: $id) { raw } }`

func (c *client) raw(ctx context.Context, id int64) ([]byte, error) {
	var result struct{ Request struct{ Raw []byte } }
	err := c.call(ctx, requestBytes, map[string]any{"id": formatID(id)}, &result)
	return result.Request.Raw, err
}

const sitemapRoots = `query Roots { sitemapRootEntries { nodes { id label } } }`

const sitemapRequests = `query Mapped($root: ID!) {
  sitemapEntry(id: $root) { ...Latest }
  sitemapDescendantEntries(parentId: $root, depth: ALL) { nodes { ...Latest } }
}
fragment Latest on SitemapEntry { requests(first: 5, order: {by: ID, ordering: DESC}) { nodes { id } } }`

// inSitemap reports whether a recent import is already among the sitemap's requests.
func (c *client) inSitemap(ctx context.Context, host string, id int64) (bool, error) {
	var roots struct {
		SitemapRootEntries struct{ Nodes []struct{ ID, Label string } }
	}
	if err := c.call(ctx, sitemapRoots, nil, &roots); err != nil {
		return false, err
	}
	for _, root := range roots.SitemapRootEntries.Nodes {
		if !strings.Contains(root.Label, host) {
			continue
		}
		type entry struct{ Requests requestPage }
		var tree struct {
			SitemapEntry             entry
			SitemapDescendantEntries struct{ Nodes []entry }
		}
		if err := c.call(ctx, sitemapRequests, map[string]any{"root": root.ID}, &tree); err != nil {
			return false, err
		}
		for _, e := range append(tree.SitemapDescendantEntries.Nodes, tree.SitemapEntry) {
			if slices.ContainsFunc(e.Requests.Nodes, func(n listed) bool { return n.ID == id }) {
				return true, nil
			}
		}
	}
	return false, nil
}
