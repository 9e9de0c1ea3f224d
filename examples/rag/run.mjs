// Plays a RAG application with one key and many end users, around a real gateway and a real cache.
import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { startGateway } from "../start-gateway.mjs";
import { documentsOf, PREFIX, requestOf } from "./helpdesk.mjs";

const folder = mkdtempSync(join(tmpdir(), "kvfence-rag-"));
const secrets = ["ADMIN_KEY", "HELPDESK_KEY", "WIKI_KEY"];
const keys = Object.fromEntries(secrets.map((name) => [name, randomUUID()]));
const config = new URL("kvfence.yaml", import.meta.url);
const gateway = await startGateway(config, { ...keys, FOLDER: folder });

async function call(method, path, body, key = keys.HELPDESK_KEY) {
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  const reply = await fetch(gateway.url + path, { method, headers, body: JSON.stringify(body) });
  if (!reply.ok) throw new Error(`${method} ${path}: ${await reply.text()}`);
  return reply.json();
}

async function show(label, request, key) {
  const { usage } = await call("POST", "/v1/chat/completions", request, key);
  const cached = usage.prompt_tokens_details.cached_tokens;
  console.log(`   ${label}: ${cached} of ${usage.prompt_tokens} tokens cached`);
}

try {
  console.log("1. Each end user has a cache of their own, so each computes the handbook again.");
  await show("Bob, who is new", requestOf("bob", "How much leave have I left?"));
  await show("Cleo, who is new", requestOf("cleo", "May I work abroad?"));

  console.log("2. The application registers its instructions and its public handbook.");
  await call("PUT", "/v1/prefixes/handbook", PREFIX);
  await show("Dev, who is new", requestOf("dev", "May I work abroad?"));

  console.log("3. Retrieved documents come after the prefix, and stay with their reader.");
  const question = "What will I earn?";
  await show("Ann, who is new", requestOf("ann", question));
  await show("Ann again", requestOf("ann", question));
  await show("Eve, with Ann's exact words", requestOf("eve", question, documentsOf("ann")));

  console.log("4. The prefix belongs to one key.");
  await show("Another application", requestOf("dev", "May I work abroad?"), keys.WIKI_KEY);

  console.log(
    "\nRegister only what every end user may read, since each can confirm a guess at it.\n" +
      "Never register retrieved documents that are under access control, or anything about one user.",
  );
} finally {
  await gateway.stop();
  rmSync(folder, { recursive: true, force: true });
}
