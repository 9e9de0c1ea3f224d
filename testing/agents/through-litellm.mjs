// Runs inside a network namespace: through-litellm.mjs PROGRAM CONFIG KEY REQUESTS_FILE
// Starts LiteLLM's proxy, sends it each request in turn, and prints the replies as JSON.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const [program, config, key, requestsFile] = process.argv.slice(2);
const PORT = "4000";
const url = `http://127.0.0.1:${PORT}`;

const proxy = spawn(program, ["--config", config, "--host", "127.0.0.1", "--port", PORT], {
  stdio: ["ignore", process.stderr, process.stderr],
});
while (!(await fetch(`${url}/health/liveliness`).catch(() => undefined))?.ok) {
  if (proxy.exitCode !== null) throw new Error("LiteLLM did not start");
  await sleep(250);
}

const replies = [];
for (const { path, body } of JSON.parse(readFileSync(requestsFile, "utf8"))) {
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  const reply = await fetch(url + path, { method: "POST", headers, body: JSON.stringify(body) });
  replies.push({ status: reply.status, text: await reply.text() });
}
console.log(JSON.stringify(replies));
proxy.kill("SIGKILL");
