// Runs inside a network namespace: through-litellm.mjs PLAN_FILE
// Starts the plan's servers, sends LiteLLM each request in turn, and prints the replies as JSON.
// Then it runs the plan's last command, if there is one, with its output in last.log.
import { spawn, spawnSync } from "node:child_process";
import { openSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const { url, servers, requests, last } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const stdio = ["ignore", process.stderr, process.stderr];

async function start({ command: [program, ...args], env, readyUrl }) {
  const server = spawn(program, args, { stdio, env: { ...process.env, ...env } });
  while (!(await fetch(readyUrl).catch(() => undefined))?.ok) {
    if (server.exitCode !== null) throw new Error(`${program} did not start`);
    await sleep(250);
  }
  return server;
}

const running = await Promise.all(servers.map(start));
const replies = [];
for (const { path, key, headers, body } of requests) {
  const reply = await fetch(url + path, {
    method: "POST",
    headers: { authorization: `Bearer ${key}`, "content-type": "application/json", ...headers },
    body: JSON.stringify(body),
  });
  replies.push({ status: reply.status, text: await reply.text() });
}
if (last) {
  const log = openSync("last.log", "w");
  spawnSync(last[0], last.slice(1), { stdio: ["ignore", log, log] });
}
console.log(JSON.stringify(replies));
for (const server of running) server.kill("SIGTERM");
