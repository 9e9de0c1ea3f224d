// Valkey, the sockets and the other processes are real.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { connect, Server } from "node:net";
import { join } from "node:path";
import { pino } from "pino";
import { expect, onTestFinished, test, vi } from "vitest";
import { configOf } from "../../../testing/gateway.ts";
import { times } from "../../../testing/load.ts";
import { OUTSIDE } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { serveTcp } from "../../../testing/tcp.ts";
import { startValkey } from "../../../testing/valkey.ts";
import { openStore } from "../open-store.ts";

const MEGABYTE = "x".repeat(1024 * 1024);

/** A gateway's store, listening to the topic `t`. */
async function member(state) {
  const [heard, logs] = [[], []];
  const log = pino({}, { write: (line) => logs.push(JSON.parse(line)) });
  const store = await openStore(configOf({ state, admin: undefined }), log);
  onTestFinished(() => store.close());
  const { bulletin } = store;
  bulletin.listen("t", (text) => heard.push(text));
  const becomes = (isLive) => expect.poll(() => bulletin.isLive).toBe(isLive);
  return { store, bulletin, heard, logs, becomes };
}

async function liveMembers(...states) {
  const members = await Promise.all(states.map(member));
  for (const { becomes } of members) await becomes(true);
  return members;
}

async function expectHeard(from, to, text) {
  from.bulletin.post("t", text);
  await expect.poll(() => to.heard).toContain(text);
}

/** Another process, which answers each message with itself. It lives until its input ends. */
async function echoingProcess(state) {
  const script = `
    const { FolderStore } = await import("./dist/gateway/state/folder-store.js");
    const { bulletin } = new FolderStore(process.argv[1], console);
    bulletin.listen("t", (text) => bulletin.post("t", text));
    process.stdin.resume();
    console.log("listening");`;
  const child = spawn(process.execPath, ["--input-type=module", "-e", script, state]);
  onTestFinished(() => void child.kill("SIGKILL"));
  await once(child.stdout, "data");
  return child;
}

const entriesIn = (state) => readdirSync(join(state, "gateways-v1"));

const PLACES = {
  "a folder": [{}, () => scratchFolder()],
  "a folder with a long path": [{}, () => join(scratchFolder(), "long".repeat(40))],
  Valkey: [OUTSIDE, async (context) => (await startValkey(context)).url],
};

for (const [name, [options, stateFor]] of Object.entries(PLACES)) {
  test(
    `on ${name}, the others hear each message once, whole and in order`,
    options,
    async (context) => {
      const state = await stateFor(context);
      const [first, second, third] = await liveMembers(state, state, state);
      const texts = ["", "two\nlines é 🙂", MEGABYTE, ...times(200, String)];
      second.bulletin.listen("other", () => {
        throw new Error("a listener's bug");
      });
      first.bulletin.post("other", "not for t");
      for (const text of texts) first.bulletin.post("t", text);
      for (const { heard } of [second, third]) {
        await expect.poll(() => heard.length).toBe(texts.length);
        expect(heard).toEqual(texts);
      }
      await expectHeard(third, first, "back");
      expect(first.heard).toEqual(["back"]);
      expect(first.logs).toEqual([]);
      await expect.poll(() => first.bulletin.otherCount).toBe(2);
    },
  );
}

test("only the owner can reach the sockets, and the last to leave takes the folder it made", async () => {
  const state = join(scratchFolder(), "absent");
  const [first, second] = await liveMembers(state, state);
  const modeOf = (name) => statSync(join(state, "gateways-v1", name)).mode & 0o777;
  expect([".", ...entriesIn(state)].map(modeOf)).toEqual([0o700, 0o600, 0o600]);
  second.store.close();
  expect(entriesIn(state)).toHaveLength(1);
  first.store.close();
  expect(existsSync(state)).toBe(false);
});

test("a gateway that is alone is live at once, also where it can make no folder", async () => {
  const folder = scratchFolder({ file: "" });
  for (const state of [folder, join(folder, "file", "state")]) {
    const { bulletin, logs } = await member(state);
    bulletin.post("t", "to nobody");
    expect([bulletin.isLive, bulletin.otherCount, logs]).toEqual([true, 0, []]);
  }
});

test("gateways meet in a folder that can hold no socket", async () => {
  const state = scratchFolder();
  // A double for such a file system: a socket in the folder does not listen.
  const { listen } = Server.prototype;
  vi.spyOn(Server.prototype, "listen").mockImplementation(function (options) {
    return options.path.startsWith(state) ? this : listen.call(this, options);
  });
  const [first, second] = await liveMembers(state, state);
  await expectHeard(first, second, "hello");
  const sockets = entriesIn(state).map((name) => `/tmp/kvfence-${name.replace("away", "sock")}`);
  expect(sockets.map(existsSync)).toEqual([true, true]);
  for (const { store } of [first, second]) store.close();
  expect([sockets.some(existsSync), readdirSync(state)]).toEqual([false, []]);
});

test("a gateway is found again after its folder was emptied, and hears nothing twice", async () => {
  const state = scratchFolder();
  const [first, second] = await liveMembers(state, state);
  rmSync(state, { recursive: true });
  mkdirSync(join(state, "gateways-v1"), { recursive: true });
  writeFileSync(join(state, "gateways-v1", "notes.txt"), "");
  await expect.poll(() => entriesIn(state).length).toBe(3);
  const [third] = await liveMembers(state);
  await expectHeard(first, third, "one");
  await expectHeard(first, second, "two");
  expect(second.heard).toEqual(["one", "two"]);
});

test("a process ends though it listens, and the socket of one that was killed is removed", async () => {
  const state = scratchFolder();
  const [ending, killed] = await Promise.all([echoingProcess(state), echoingProcess(state)]);
  killed.kill("SIGKILL");
  await once(killed, "exit");
  const [survivor] = await liveMembers(state);
  await expectHeard(survivor, survivor, "echo");
  ending.stdin.end();
  expect(await once(ending, "exit")).toEqual([0, null]);
  await expect.poll(() => entriesIn(state).length).toBe(1);
  await survivor.becomes(true);
});

test("little is kept for a process that has stopped, and the link is mended when it goes on", async () => {
  const state = scratchFolder();
  const child = await echoingProcess(state);
  const [sender] = await liveMembers(state);
  child.kill("SIGSTOP");
  times(20, () => sender.bulletin.post("t", MEGABYTE));
  await sender.becomes(false);
  child.kill("SIGCONT");
  await sender.becomes(true);
  await expectHeard(sender, sender, "echo");
  expect(sender.heard).toEqual(["echo"]);
});

test(
  "deployments on two databases of one Valkey do not hear each other",
  OUTSIDE,
  async (context) => {
    const { url } = await startValkey(context);
    const [first, same, other, its] = await liveMembers(url, `${url}/0`, `${url}/1`, `${url}/1`);
    await expectHeard(first, same, "zero");
    await expectHeard(its, other, "one");
    expect(other.heard).toEqual(["one"]);
  },
);

test("it is not live while Valkey is away, and says so once", OUTSIDE, async (context) => {
  const valkey = await startValkey(context);
  const [first, second] = await liveMembers(valkey.url, valkey.url);
  await valkey.kill();
  await first.becomes(false);
  first.bulletin.post("t", "lost");
  await valkey.start();
  await Promise.all([first.becomes(true), second.becomes(true)]);
  await expectHeard(first, second, "back");
  expect(second.heard).toEqual(["back"]);
  expect(first.logs.map(({ msg }) => msg)).toEqual([
    "other gateways cannot be heard",
    "other gateways can be heard again",
  ]);
});

test("it is not live while an ACL refuses the channel or a command", OUTSIDE, async (context) => {
  const valkey = await startValkey(context);
  const needed = ["resetchannels", "&kvfence:bulletin:0", "+publish", "+subscribe"];
  async function check(rule, index) {
    const setUser = (...rules) => valkey.command("ACL", "SETUSER", `user${index}`, ...rules);
    await setUser("on", ">hush", "+info", ...needed, rule);
    const url = valkey.urlWith("hush").replace("//", `//user${index}`);
    const { bulletin, logs, becomes } = await member(url);
    await expect.poll(() => logs).toMatchObject([{ reason: expect.stringContaining("NOPERM") }]);
    expect(bulletin.isLive).toBe(false);
    await setUser(...needed);
    await becomes(true);
    expect(JSON.stringify(logs)).not.toContain("hush");
  }
  await Promise.all(["resetchannels", "-publish", "-subscribe"].map(check));
});

test("a subscription that has gone silent is found and replaced", OUTSIDE, async (context) => {
  const url = new URL((await startValkey(context)).url);
  const valkeyPort = Number(url.port);
  const upstreams = [];
  url.port = await serveTcp((client) => {
    const upstream = connect(valkeyPort, "127.0.0.1").on("error", () => {});
    upstreams.push(upstream);
    client.pipe(upstream).pipe(client);
  });
  const [{ logs, becomes }] = await liveMembers(url.href);
  upstreams[1].unpipe();
  await expect.poll(() => logs[0]?.reason).toContain("silent");
  await becomes(true);
  expect(upstreams).toHaveLength(3);
});

test("little is kept for a Valkey that is behind", OUTSIDE, async (context) => {
  const [{ bulletin, becomes }] = await liveMembers((await startValkey(context)).url);
  times(20, () => bulletin.post("t", MEGABYTE));
  expect(bulletin.isLive).toBe(false);
  await becomes(true);
});
