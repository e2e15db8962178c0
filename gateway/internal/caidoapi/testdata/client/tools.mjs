// Usage: node tools.mjs URL
//
// Does what Strix's six proxy tools do, against a fresh gateway at URL that
// allows shop.test and api.test, and not no.test. Both origins answer with
// "METHOD URI BODY", gzipped and chunked, and with 404 under /missing.
import assert from "node:assert/strict";
import http from "node:http";
import { test } from "node:test";
import { awaitListener, loginAsGuest, openProject } from "./strix.mjs";

const url = process.argv[2];
const text = (bytes) => Buffer.from(bytes).toString();
const paths = (page) => page.edges.map((e) => e.node.request.path);

function proxied(target, method = "GET", body) {
  const { hostname, port } = new URL(url);
  return new Promise((resolve, reject) => {
    const options = { hostname, port, method, path: target, headers: { Host: new URL(target).host, "Accept-Encoding": "gzip" } };
    http.request(options, (r) => r.resume().on("end", () => resolve(r.statusCode))).on("error", reject).end(body);
  });
}

await awaitListener(url);
// Traffic can come before the project does.
await proxied("http://shop.test/");
const { client, project } = await openProject(url, await loginAsGuest(url));
await proxied("http://shop.test/cart/items?id=1");
await proxied("http://shop.test/cart/items?page=2");
await proxied("http://api.test/login", "POST", "user=ada");
await proxied("http://api.test/missing");
await proxied("http://no.test/secret");
const all = ["/", "/cart/items", "/cart/items", "/login", "/missing", "/secret"];

// An exchange is recorded just after its last byte is relayed.
for (let tries = 0; paths(await client.request.list()).length < all.length; tries++) {
  assert.ok(tries < 1000, "the requests were not recorded");
  await new Promise((resolve) => setTimeout(resolve, 50));
}

async function replay(host, raw, { isTLS = false, settings } = {}) {
  const session = await client.replay.sessions.create();
  return client.replay.send(session.id, { raw, settings, connection: { host, port: isTLS ? 443 : 80, isTLS } });
}

test("start-up", async () => {
  assert.deepEqual(await client.health(), { name: "outlatch", version: "0.56.0", ready: true });
  assert.equal(project.name, "sandbox");
  assert.equal(project.temporary, true);
  assert.ok(Math.abs(project.createdAt - Date.now()) < 600_000);
});

test("list", async () => {
  const page = await client.request.list().ascending("req", "created_at");
  assert.deepEqual(paths(page), all);
  const { request, response } = page.edges[1].node;
  assert.deepEqual([request.host, request.port, request.method, request.query, request.isTls], ["shop.test", 80, "GET", "id=1", false]);
  assert.ok(Math.abs(request.createdAt - Date.now()) < 600_000);
  assert.equal(response.statusCode, 200);
  assert.ok(response.length > 0);
  assert.equal(page.edges[5].node.response, undefined, "a refusal must not pass for the target's answer");
});

test("sort", async () => {
  const top = async (target, field) => (await client.request.list().filter("resp.code.gt:0").descending(target, field).first(1)).edges[0].node;
  assert.equal((await top("req", "created_at")).request.path, "/missing");
  assert.equal((await top("req", "host")).request.host, "shop.test");
  assert.equal((await top("req", "method")).request.method, "POST");
  assert.equal((await top("req", "path")).request.path, "/missing");
  assert.equal((await top("resp", "code")).response.statusCode, 404);
  const answers = (await client.request.list()).edges.flatMap((e) => e.node.response ?? []);
  assert.equal((await top("resp", "length")).response.length, Math.max(...answers.map((r) => r.length)));
  assert.equal((await top("resp", "roundtrip")).response.roundtripTime, Math.max(...answers.map((r) => r.roundtripTime)));
});

test("filter", async () => {
  const matching = async (filter) => paths(await client.request.list().filter(filter));
  assert.deepEqual(await matching('req.host.eq:"api.test" AND resp.code.gte:400'), ["/missing"]);
  assert.deepEqual(await matching('resp.raw.cont:"POST /login user=ada"'), ["/login"]);
  await assert.rejects(matching("req.host.eq:api.test"), /req\.host\.eq:"api\.test"/);
});

test("page", async () => {
  let page = await client.request.list().descending("req", "created_at").first(4);
  assert.deepEqual([paths(page), page.pageInfo.hasNextPage, page.pageInfo.hasPreviousPage], [all.toReversed().slice(0, 4), true, false]);
  page = await page.next();
  assert.deepEqual([paths(page), page.pageInfo.hasNextPage, page.pageInfo.hasPreviousPage], [all.toReversed().slice(4), false, true]);
  assert.deepEqual(paths(await client.request.list().ascending("req", "created_at").last(2)), all.slice(4));
});

test("view", async () => {
  const [{ node }] = (await client.request.list().filter('req.method.eq:"POST"').includeRaw(false)).edges;
  assert.equal(node.request.raw, undefined);
  const { request, response } = await client.request.get(node.request.id);
  assert.match(text(request.raw), /^POST \/login HTTP\/1\.1\r\n(.*\r\n)*Host: api\.test\r\n[^]*\r\n\r\nuser=ada$/);
  assert.match(text(response.raw), /^HTTP\/1\.1 200 OK\r\n[^]*\r\n\r\nPOST \/login user=ada$/);
  assert.match(text(response.raw), /\r\nContent-Length: 20\r\n/);
  assert.doesNotMatch(text(response.raw), /chunked|gzip/);
  assert.equal(await client.request.get("999999"), undefined);
});

test("scopes", async () => {
  const { id } = await client.scope.create({ name: "site", allowlist: ["*.test"], denylist: ["shop.test", "no.*"] });
  assert.deepEqual(paths(await client.request.list().scope(id)), ["/login", "/missing"]);
  const updated = await client.scope.update(id, { name: "all", allowlist: ["no.test"], denylist: [] });
  assert.deepEqual(updated, { id, name: "all", allowlist: ["no.test"], denylist: [], indexed: true });
  assert.deepEqual(await client.scope.list(), [updated]);
  assert.deepEqual(await client.scope.get(id), updated);
  await assert.rejects(client.scope.create({ name: "bad", allowlist: ["[a-"], denylist: [] }), /Invalid glob terms: \["\[a-"\]/);
  await client.scope.delete(id);
  assert.deepEqual([await client.scope.list(), await client.scope.get(id)], [[], undefined]);
});

// Caido's client has no methods for the sitemap, so Strix writes its own queries for these fields.
test("sitemap", async () => {
  const node = `id kind label hasDescendants metadata { ... on SitemapEntryMetadataDomain { isTls port } } request { method path response { statusCode } }`;
  const level = `{ edges { node { ${node} } } count { value } }`;
  const roots = async (scopeId) => (await client.graphql.query(`query($scopeId: ID) { sitemapRootEntries(scopeId: $scopeId) ${level} }`, { scopeId })).sitemapRootEntries;
  const under = async (parentId, depth) =>
    (await client.graphql.query(`query($parentId: ID!, $depth: SitemapDescendantsDepth!) { sitemapDescendantEntries(parentId: $parentId, depth: $depth) ${level} }`, { parentId, depth })).sitemapDescendantEntries;

  const scope = await client.scope.create({ name: "shop", allowlist: ["shop.test"], denylist: [] });
  assert.ok((await roots(null)).edges.some((e) => e.node.label === "api.test"));
  const { edges: [{ node: shop }], count } = await roots(scope.id);
  assert.deepEqual([count.value, shop.kind, shop.label, shop.hasDescendants, shop.metadata], [1, "DOMAIN", "shop.test", true, { isTls: false, port: 80 }]);

  const kinds = (l) => l.edges.map((e) => e.node.kind);
  assert.ok(!kinds(await under(shop.id, "DIRECT")).includes("REQUEST_QUERY"));
  const tree = await under(shop.id, "ALL");
  assert.equal(tree.count.value, tree.edges.length);
  assert.equal(kinds(tree).filter((k) => k === "REQUEST_QUERY").length, 2);

  const cart = tree.edges.find((e) => e.node.kind === "DIRECTORY").node;
  const { sitemapEntry } = await client.graphql.query(
    `query($id: ID!) { sitemapEntry(id: $id) { ${node}
       requests(first: 30, order: {by: CREATED_AT, ordering: DESC}) { edges { node { query response { statusCode length roundtripTime } } } count { value } } } }`,
    { id: cart.id },
  );
  assert.deepEqual([sitemapEntry.metadata, sitemapEntry.request.path, sitemapEntry.requests.count.value], [null, "/cart/items", 2]);
  assert.deepEqual(sitemapEntry.requests.edges.map((e) => e.node.query), ["page=2", "id=1"]);
});

test("replay", async () => {
  const raw = "POST /again HTTP/1.1\r\nHost: api.test\r\nContent-Length: 1\r\n\r\nuser=bob";
  const { status, entry } = await replay("api.test", raw, { isTLS: true, settings: { connectionClose: true } });
  assert.deepEqual([status, entry.error, text(entry.raw), entry.request.isTls], ["DONE", undefined, raw, true]);
  assert.match(text(entry.request.raw), /\r\nConnection: close\r\n/);
  assert.match(text(entry.response.raw), /\r\n\r\nPOST \/again user=bob$/);
  assert.deepEqual(paths(await client.request.list().filter('source:"replay"')), ["/again"]);
});

test("a replay obeys the policy, whatever the scopes say", async () => {
  await client.scope.create({ name: "wide", allowlist: ["*", "no.test"], denylist: [] });
  for (const host of ["no.test", "api.test"]) {
    const { status, error, entry } = await replay("no.test", `GET / HTTP/1.1\r\nHost: ${host}\r\n\r\n`);
    assert.deepEqual([status, entry.response], ["ERROR", undefined]);
    assert.match(error.code, /denied/);
    assert.equal(entry.error, error.code);
  }
});

test("20 calls at once", async () => {
  const bodies = await Promise.all(Array.from({ length: 20 }, async (_, i) => {
    const { entry } = await replay("shop.test", `GET /parallel/${i} HTTP/1.1\r\nHost: shop.test\r\n\r\n`);
    const scope = await client.scope.create({ name: `scope ${i}`, allowlist: ["shop.test"], denylist: [] });
    const page = await client.request.list().scope(scope.id).filter(`req.path.eq:"/parallel/${i}"`);
    assert.deepEqual(page.edges.map((e) => e.node.request.id), [entry.request.id]);
    await client.scope.delete(scope.id);
    return text((await client.request.get(entry.request.id)).response.raw).split("\r\n\r\n")[1];
  }));
  assert.deepEqual(bodies, Array.from({ length: 20 }, (_, i) => `GET /parallel/${i} `));
});
