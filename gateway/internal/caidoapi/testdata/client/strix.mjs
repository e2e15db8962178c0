// The steps by which Strix reaches Caido, with Caido's own client.
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@caido/sdk-client";
import WebSocket from "ws";

globalThis.WebSocket ??= WebSocket;

// What the container's entrypoint waits for.
export async function awaitListener(url) {
  for (let tries = 0; tries < 30; tries++) {
    const status = await fetch(`${url}/graphql/`).then((r) => r.status, () => 0);
    if (status === 200 || status === 400) return;
    await sleep(1000);
  }
  throw new Error(`${url}/graphql/ did not answer within 30 s`);
}

// What the host runs inside the container.
export async function loginAsGuest(url) {
  const response = await fetch(`${url}/graphql`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ query: "mutation LoginAsGuest { loginAsGuest { token { accessToken } } }" }),
  });
  const reply = await response.json();
  const token = reply.data?.loginAsGuest?.token?.accessToken;
  if (!token) throw new Error(`no guest token in ${JSON.stringify(reply)}`);
  return token;
}

// What the host does through the published port.
export async function openProject(url, token) {
  const quiet = () => {};
  const client = new Client({ url, auth: { token }, logger: { debug: quiet, info: quiet, warn: console.error, error: console.error } });
  await client.connect();
  const created = await client.project.create({ name: "sandbox", temporary: true });
  return { client, project: await client.project.select(created.id) };
}
