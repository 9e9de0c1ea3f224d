// A network with only loopback and names of its own, in which several programs can meet.
import { execFile, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { promisify } from "node:util";
import { onTestFinished } from "vitest";
import { scratchFolder } from "./scratch.ts";

const RELAY = join(import.meta.dirname, "agents/relay.mjs");
const NAMESPACES = ["--map-root-user", "--net", "--mount"];
const SET_UP = 'ip link set lo up && mount --bind "$0" /etc/hosts';
const TOOLS_ENV = { PATH: `${process.env.PATH}:/usr/sbin:/sbin` };

/** `names` resolve to 127.0.0.1 there. Programs get no variable but those that they are given. */
export async function startLoopbackHost(context, names = []) {
  const folder = scratchFolder({ hosts: `127.0.0.1 localhost ${names.join(" ")}\n` });
  const unshare = (script) => [...NAMESPACES, "sh", "-c", script, join(folder, "hosts")];
  // Even where nothing else may be skipped, since these programs must not run outside one.
  if (spawnSync("unshare", unshare(SET_UP), { env: TOOLS_ENV }).status !== 0)
    context.skip("this system cannot make a network namespace");
  const holder = spawn("unshare", unshare(`${SET_UP} && echo && exec cat`), { env: TOOLS_ENV });
  stopAtEnd(holder);
  await once(holder.stdout, "data");

  const inside = ([program, ...args], env) => [
    ...[`--target=${holder.pid}`, "--user", "--net", "--mount", "--preserve-credentials"],
    ...[`--wd=${folder}`, "env", "-i", ...Object.entries(env).map((pair) => pair.join("="))],
    ...[pathOf(program), ...args],
  ];

  /** Runs a command to its end, and gives its output. A failure's message has its errors. */
  async function run(command, env = {}) {
    const { stdout } = await promisify(execFile)("nsenter", inside(command, env), {
      env: TOOLS_ENV,
    });
    return stdout;
  }

  /** Runs a command until the test ends. `output` gives the end of what it has written. */
  function start(command, env = {}) {
    const child = spawn("nsenter", inside(command, env), { env: TOOLS_ENV });
    let output = "";
    for (const stream of [child.stdout, child.stderr])
      stream.on("data", (text) => {
        output = `${output}${text}`.slice(-4000);
      });
    stopAtEnd(child);
    return { child, output: () => output };
  }

  /** Makes a server of the test's own answer at `port` there. */
  async function admit(url, port) {
    const socketPath = join(folder, `relay-${port}`);
    const relay = createServer((inner) =>
      pipeline(inner, connect(new URL(url).port, "127.0.0.1"), inner, () => {}),
    );
    await once(relay.listen(socketPath), "listening");
    onTestFinished(() => void relay.close());
    start([process.execPath, RELAY, socketPath, port, pathOf("cat")]);
  }

  /** The status is 0 while nothing listens. */
  async function request(url, { method = "GET", headers = {}, body, caFile } = {}) {
    const flags = ["--silent", "--max-time", "60", "--write-out", "\n%{http_code}", "-X", method];
    if (caFile) flags.push("--cacert", caFile);
    if (body) flags.push("--data-raw", JSON.stringify(body));
    for (const pair of Object.entries({ "content-type": "application/json", ...headers }))
      flags.push("--header", pair.join(": "));
    const output = await run(["curl", ...flags, url]).catch(({ stdout }) => stdout);
    const end = output.lastIndexOf("\n");
    return { status: Number(output.slice(end + 1)), text: output.slice(0, end) };
  }

  return { folder, run, start, admit, request };
}

function pathOf(program) {
  return spawnSync("sh", ["-c", 'command -v "$0"', program], { encoding: "utf8" }).stdout.trim();
}

function stopAtEnd(child) {
  const exited = once(child, "exit");
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await exited;
  });
}
