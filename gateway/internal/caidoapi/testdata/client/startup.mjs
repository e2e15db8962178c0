// Usage: node startup.mjs URL [TOKEN]
//
// Runs Strix's start-up sequence, or with a token only the host's part of it,
// and prints the project and the requests that the token can see.
import { awaitListener, loginAsGuest, openProject } from "./strix.mjs";

let [url, token] = process.argv.slice(2);
if (!token) {
  await awaitListener(url);
  token = await loginAsGuest(url);
}
const { client, project } = await openProject(url, token);
const page = await client.request.list().first(1000);
const requests = page.edges.map(({ node: { request: { id, host, method, path }, response } }) => ({
  id, host, method, path, status: response?.statusCode ?? null,
}));
console.log(JSON.stringify({ project, requests }));
