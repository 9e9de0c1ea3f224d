import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { describe, expect, test, vi } from "vitest";
import { runCli } from "../../../testing/cli.ts";
import { say, under, user } from "../../../testing/gateway.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { runExplain } from "./explain.ts";
import { runLearn } from "./learn.ts";

const TEXT = "You are the coding agent of Acme.\nRead before you write, and test what you change.";
const toolOf = (name, description) => ({ type: "function", function: { name, description } });
const TOOLS = [toolOf("read", "Reads a file."), toolOf("edit", "Edits a file.")];

const configWith = (publicPrompts) =>
  JSON.stringify({
    // Nothing listens there, and nothing has to.
    models: { m: { engine: "vllm", urls: ["http://127.0.0.1:1"], aliases: ["claude-*"] } },
    keys: [user("alice"), user("zoe", { tenant: "globex" })],
    publicPrompts,
  });

async function printedBy(command) {
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  await command();
  return log.mock.lastCall[0];
}

describe("explain", () => {
  async function explain(fields, flags = {}, prompt = { text: TEXT, tools: TOOLS }) {
    const folder = scratchFolder({
      config: configWith({
        agent: prompt,
        other: { text: "You answer questions about invoices." },
      }),
      request: JSON.stringify({ model: "m", ...fields }),
    });
    const settings = { config: join(folder, "config"), json: true, ...flags };
    const printed = await printedBy(() => runExplain(join(folder, "request"), settings));
    return settings.json ? JSON.parse(printed) : printed;
  }

  test.each([
    ["a leading newline", `\n${TEXT}`, "whitespace", "line 1, column 1"],
    ["a doubled space", TEXT.replace("you write", "you  write"), "whitespace", "line 2, column 17"],
    ["a date line first", `Today is 2026-12-25.\n${TEXT}`, "text_before", "line 1, column 1"],
    [
      "a date line inside",
      TEXT.replace("change.", "change, in 2026."),
      "text_differs",
      "line 2, column 48",
    ],
    [
      "a date line between",
      TEXT.replace("\n", "\nToday is 2026-12-25.\n"),
      "text_differs",
      "line 2, column 1",
    ],
  ])("finds %s", async (_, system, reason, place) => {
    const { prompt, miss } = await explain({ messages: under(system, "hi"), tools: TOOLS });
    expect([prompt, miss]).toMatchObject([
      undefined,
      { prompt: "agent", reason, difference: { where: `the system text, ${place}` } },
    ]);
  });

  test("finds a changed tool, and a missing one", async () => {
    const missWith = async (tools) => (await explain({ messages: under(TEXT, "hi"), tools })).miss;
    expect(await missWith([TOOLS[0], toolOf("edit", "Edits one file.")])).toMatchObject({
      reason: "tools_differ",
      difference: {
        where: 'the description of tool 2, "edit"',
        registered: "Edits a file.",
        sent: "Edits one file.",
      },
    });
    expect((await missWith([TOOLS[0]])).difference).toMatchObject({ registered: "edit", sent: "" });
  });

  test("gives the domain's parts and the share, for Anthropic's form under an alias", async () => {
    const tools = TOOLS.map((tool) => tool.function);
    const fields = {
      model: "claude-x",
      system: TEXT,
      messages: say("hi"),
      tools,
      metadata: { user_id: "eve" },
    };
    const report = await explain({ ...fields, cache_salt: "SALT" }, { tenant: "globex" });
    expect(report).toMatchObject({
      api: "messages",
      model: "m",
      domain: { scope: "user", tenant: "globex", user: "zoe", endUsers: ["eve"], salted: true },
      prompt: "agent",
      shared: { text: TEXT.length, tools: JSON.stringify(tools).length },
    });
    expect(JSON.stringify(report)).not.toContain("SALT");
  });

  const SHOTS = [...under(TEXT, "Is 2 even?"), { role: "assistant", content: "Yes." }];
  const HANDBOOK = "Leave is 28 days.\nPay is monthly.";
  const savedPrefixes = (bodies) => {
    const files = Object.entries(bodies).map(([name, body]) => [
      `${name}.json`,
      JSON.stringify({ model: "m", ...body }),
    ]);
    const folder = scratchFolder(Object.fromEntries(files));
    return files.map(([name]) => join(folder, name));
  };

  test("says how much more the worker and the plugins share of a changed prompt", async () => {
    const fields = { messages: under(TEXT, "hi"), tools: [toolOf("own", "Mine."), TOOLS[0]] };
    const { shared, sharedToDifference } = await explain(fields);
    expect([shared.tools, sharedToDifference.tools]).toEqual([
      0,
      JSON.stringify([TOOLS[0].function]).length,
    ]);
    expect(await explain({ messages: under(TEXT.replace("test", "try"), "hi") })).toMatchObject({
      shared: { text: 0 },
      sharedToDifference: { text: TEXT.indexOf("test") + 1 },
    });
  });

  test("finds the operator's prefix, and where a request departs from it", async () => {
    const entry = { text: TEXT, messages: SHOTS.slice(1) };
    const whole = await explain({ messages: [...SHOTS, ...say("Is 3?")] }, {}, entry);
    expect(whole).toMatchObject({ prefix: "agent", shared: { text: TEXT.length + 14 } });
    expect(whole.nearestPrefix).toBeUndefined();

    const printed = await explain({ messages: under(TEXT, "Is 2 odd?") }, { json: false }, entry);
    expect(printed).toMatch(/nearest prefix is agent.*in message 2, line 1, column 6/s);
    const withTools = await explain({ messages: under(TEXT, "Is 2?"), tools: TOOLS }, {}, entry);
    expect(withTools.nearestPrefix.difference.where).toBe("the name of tool 1");
  });

  test("takes an application's prefixes from their saved bodies", async () => {
    const prefix = savedPrefixes({ book: { messages: say(HANDBOOK) }, grader: { prompt: TEXT } });
    expect(await explain({ messages: say(`${HANDBOOK}\nWhen?`) }, { prefix })).toMatchObject({
      prefix: "book",
      shared: { text: HANDBOOK.length },
      notes: [],
    });
    expect((await explain({ prompt: `${TEXT}\nGo.` }, { prefix })).prefix).toBe("grader");
    const changed = await explain({ messages: say(HANDBOOK.replace("Pay", "Tax")) }, { prefix });
    expect([changed.prefix, changed.shared.text, changed.nearestPrefix]).toMatchObject([
      undefined,
      0,
      { prefix: "book", difference: { where: "message 1, line 2, column 1" } },
    ]);
  });

  test("names no other tenant's prompt, and quotes what it shows", async () => {
    const messages = under(`\u001b[2J${TEXT}`, "hi");
    const printed = await explain(
      { messages },
      { json: false },
      { text: TEXT, tenants: ["globex"] },
    );
    expect(printed).toMatch(/nearest prompt is other.*"\\u001b\[2J/s);
  });
});

describe("prompts learn", () => {
  const sample = (system, tools = TOOLS) =>
    JSON.stringify({ model: "m", messages: under(system, "hi"), tools, reasoning_effort: "low" });

  async function learn(samples, flags = {}) {
    const out = scratchFolder(samples);
    const files = Object.keys(samples).map((name) => join(out, name));
    return JSON.parse(
      await printedBy(() => runLearn(files, { name: "agent", out, json: true, ...flags })),
    );
  }

  test("writes what samples have in common, and a config with that shares it", async () => {
    const folder = scratchFolder({
      "a.json": sample(`${TEXT}\nFolder: /home/ann/shop`),
      "b.json": sample(`${TEXT}\nFolder: /home/anton/site`, [...TOOLS, toolOf("own", "Mine.")]),
      "title.json": sample("Write a title for this conversation.", []),
    });
    const at = (name) => join(folder, name);
    const command = [
      "prompts",
      "learn",
      ...["a.json", "b.json", "title.json"].map(at),
      "--out",
      folder,
    ];
    const { stdout } = await runCli(command);
    expect(stdout).toMatch(/2 requests .* 2 tools.* 1 on other prompts.*tools differ/s);
    expect(readFileSync(at("agent.txt"), "utf8")).toBe(`${TEXT}\n`);

    const { publicPrompts } = load(stdout.slice(stdout.indexOf("publicPrompts:")));
    expect(publicPrompts.agent).toMatchObject({ efforts: ["low"], privateTail: "user" });
    writeFileSync(at("config"), configWith(publicPrompts));
    const explained = await runCli(["explain", "--config", at("config"), at("a.json")]);
    expect(explained.stdout).toMatch(/Prompt +agent\nShared +82 characters of text and [1-9]/);

    expect(await runCli(command)).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("exists already"),
    });
  });

  const bodyOf = (fields) => JSON.stringify({ model: "m", ...fields });
  const jsonIn = (file) => JSON.parse(readFileSync(file, "utf8"));
  const SHOTS = [...under(TEXT, "Is 2 even?"), { role: "assistant", content: "Yes." }];
  const BOOK = "Leave is 28 days, and pay is monthly.\nWrite to\n/srv/desk.";

  /** What `explain` says of a sample, once the lesson is registered. */
  async function explained(body, { entry, bodyFile }) {
    const folder = scratchFolder({ body, config: configWith(entry && { agent: entry }) });
    const flags = { config: join(folder, "config"), prefix: bodyFile && [bodyFile], json: true };
    return JSON.parse(await printedBy(() => runExplain(join(folder, "body"), flags)));
  }

  test.each([
    ["turns", (end) => ({ messages: [...SHOTS, ...say(BOOK + end)] }), TEXT.length + 14],
    ["a message's start", (end) => ({ messages: say(BOOK + end) }), 0],
    ["a text completion's start", (end) => ({ prompt: BOOK + end }), 0],
  ])("learns %s, for the operator or an application", async (_, fieldsOf, lengthBefore) => {
    const [a, b] = ["\nI am Ann.", "\nI am Anton."].map((end) => bodyOf(fieldsOf(end)));
    for (const prefix of [false, true]) {
      const lesson = await learn({ a, b }, { prefix });
      expect(lesson.warnings).toMatchObject([{ kind: "path", text: "/srv/desk." }]);
      const { shared } = await explained(a, lesson);
      expect(shared.text).toBe(lengthBefore + BOOK.length);
    }
  });

  test("learns no turns from one conversation", async () => {
    const a = bodyOf({ messages: SHOTS.slice(0, 2) });
    const b = bodyOf({ messages: [...SHOTS, ...say("And 3?")] });
    const { bodyFile } = await learn({ a, b }, { prefix: true });
    expect(jsonIn(bodyFile)).toEqual({ model: "m", messages: SHOTS.slice(0, 1) });
    const same = bodyOf({ prompt: BOOK });
    await expect(learn({ a: same, b: same })).rejects.toThrow("one conversation");
  });

  test("learns whole sections and notices that come after private text", async () => {
    const long = (word) => `${word} `.repeat(30).trim();
    const [rules, skills] = [`# Rules\n\n${long("Test")}`, `Skills:\n\n- ${long("plotting")}`];
    const [a, b] = ["ann", "bob"].map((name) => {
      const system = `${TEXT}\n\n# Memory\n\nIt is in ${name}.\n\n${long("Note")}\n\n${rules}`;
      const fenced = `<env>\n${name}\n\n${long("Linux")}\n\n</env>`;
      const notices = { role: "system", content: `${fenced}\n\n${skills}\n\nIt is Friday.` };
      return bodyOf({ messages: [...under(system, name), notices], tools: TOOLS });
    });
    const lesson = await learn({ a, b });
    expect(readFileSync(lesson.entry.file, "utf8")).toBe(`${TEXT}\n`);
    expect(jsonIn(lesson.entry.passagesFile)).toEqual([rules, skills]);
    const { shared } = await explained(b, lesson);
    expect(shared.text).toBe(`${TEXT}${rules}\n\n${skills}`.length);
  });

  test("warns of what looks private, and shows no key whole", async () => {
    const key = `sk-${"a1".repeat(12)}`;
    const lines = [
      "Work in /home/ann/shop.",
      "Mail ann@example.com.",
      "It is Dec 25 2026.",
      `Use ${key}.`,
    ];
    const body = sample([TEXT, ...lines].join("\n"), [toolOf("get", "Calls 10.0.0.7.")]);
    const lesson = await learn({ a: body, b: body });
    expect(lesson.warnings.map(({ kind, line }) => `${kind} ${line}`)).toEqual([
      "path 3",
      "address 4",
      "date 5",
      "key 6",
      "address 6",
    ]);
    expect(lesson.doubts).toEqual([expect.stringContaining("same system text")]);
    expect(JSON.stringify(lesson)).not.toContain(key);
  });

  test("refuses one sample, a file that is no request, and an address that others can reach", async () => {
    await expect(learn({ a: sample(TEXT) })).rejects.toThrow("at least two requests");
    await expect(learn({ a: "{}" })).rejects.toThrow("model: this field is required");
    const flags = { name: "agent", out: scratchFolder(), listen: { host: "0.0.0.0", port: 0 } };
    await expect(runLearn([], flags)).rejects.toThrow("only a loopback address");
  });
});
