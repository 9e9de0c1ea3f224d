import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { answerWith } from "../../../testing/engines/scripts.ts";
import { DOCUMENT, OFFICE_RULES, officeGateway, text } from "../../../testing/mcp.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { ask, exchange, turn } from "../../../testing/sessions.ts";
import { SLOW } from "../../../testing/slow.ts";

const OWN = { recipient: "inhouse", accepts: "any", returns: {} };
const DAY = {
  type: "object",
  properties: { day: { enum: ["Monday", "Friday"] } },
  required: ["day"],
};

async function handleGateway({ handle, rules, mcp, ...changes } = {}) {
  const state = scratchFolder();
  const setup = await officeGateway({
    state,
    rules: {
      office__read: { ...OFFICE_RULES.office__read, handle: { tools: ["*"], ...handle } },
      office__search: { ...OFFICE_RULES.office__search, handleArguments: ["q"] },
      office__count: { ...OFFICE_RULES.office__count, handleArguments: ["text"] },
      "kvfence__*": OWN,
      ...rules,
    },
    mcp: { reader: { model: "reader", schemas: { day: DAY }, maxCharacters: 50 }, ...mcp },
    ...changes,
  });
  async function withHandle(options) {
    const connection = await setup.open({ session: "a", ...options });
    const { text: said } = await connection.call("office__read");
    return { ...connection, said, handle: /kvh_\w+/.exec(said)?.[0] };
  }
  const storedText = () =>
    readdirSync(state, { recursive: true })
      .filter((path) => path.endsWith(".json"))
      .map((path) => readFileSync(join(state, path), "utf8"))
      .join();
  return { ...setup, withHandle, storedText };
}

test("a handle is refused at a search as its bytes would be, and taken by a local tool", async () => {
  const { withHandle, office } = await handleGateway();
  const { call, handle, said } = await withHandle();
  expect(said).not.toContain("merger");
  const refused = await call("office__search", { q: handle });
  expect((await call("office__search", { other: [handle] })).text).toBe(refused.text);
  // Holding it has not labelled the session.
  expect((await call("office__search", { q: "weather" })).text).toBe("No results.");

  expect((await call("office__count", { text: handle })).text).toBe(String(DOCUMENT.length));
  expect(office.calls.at(-1).args).toEqual({ text: DOCUMENT });
  // That result was made from the document.
  expect(await call("office__search", { q: DOCUMENT })).toMatchObject({
    rule: "release",
    text: refused.text,
  });
});

test("another session's handle, an expired one and one in free text resolve to nothing", async () => {
  const { withHandle, open, office } = await handleGateway();
  const { call, handle } = await withHandle();
  for (const options of [{ session: "b" }, { session: "a", name: "bob" }, {}]) {
    expect((await (await open(options)).call("office__count", { text: handle })).rule).toBe(
      "unknown_handle",
    );
  }
  await call("office__search", { q: `What is in ${handle}?` });
  expect(office.calls.at(-1).args).toEqual({ q: `What is in ${handle}?` });
  expect((await call("office__count", { text: "", note: handle })).rule).toBe("handle_not_allowed");
  expect((await call("office__count", { text: handle })).rule).toBeUndefined();

  const brief = await (await handleGateway({ handle: { lifetimeMs: 1 } })).withHandle();
  await sleep(5);
  expect((await brief.call("office__count", { text: brief.handle })).rule).toBe("unknown_handle");
});

test("only the tools that its rule lists may take a handle", async () => {
  const { call, handle } = await (
    await handleGateway({ handle: { tools: ["kvfence__excerpt"] } })
  ).withHandle();
  expect((await call("office__count", { text: handle })).rule).toBe("handle_not_allowed");
  expect((await call("kvfence__excerpt", { handle })).rule).toBeUndefined();
});

test("an excerpt is bounded, and labels the session", async () => {
  const { call, handle } = await (
    await handleGateway({ mcp: { maxExcerptCharacters: 6 } })
  ).withHandle();
  expect((await call("kvfence__excerpt", { handle, length: 7 })).isError).toBe(true);
  expect((await call("kvfence__excerpt", { handle: "some text" })).rule).toBe("unknown_handle");
  expect((await call("office__search")).rule).toBeUndefined();
  expect(JSON.parse((await call("kvfence__excerpt", { handle, offset: 4 })).text)).toEqual({
    excerpt: "merger",
    read: { from: 4, to: 10, of: DOCUMENT.length },
  });
  expect((await call("office__search")).rule).toBe("release");
});

test("a reader answers under a pinned schema, says what it read, and may steer one call", async () => {
  const send = { ...OWN, accepts: [], steering: { day: { reader: "day" } } };
  const { withHandle, model, gateway } = await handleGateway({
    rules: { office__send: send },
    policy: { reader: { endorsed: [{ schema: DAY, tools: ["office__send"] }] } },
  });
  const { call, handle } = await withHandle();
  const question = { handle, question: "When?", schema: "day" };
  const answering = (content) =>
    model.engine.script("When?", (response) => answerWith(response, [{ content }]));

  answering(DOCUMENT);
  const failed = await call("kvfence__ask", question);
  expect(failed).toMatchObject({ isError: true, rule: "not_json" });
  expect(failed.text).not.toContain("merger");
  expect((await call("kvfence__ask", { ...question, schema: { type: "object" } })).isError).toBe(
    true,
  );

  answering('{"day":"Friday"}');
  expect(JSON.parse((await call("kvfence__ask", question)).text)).toEqual({
    answer: { day: "Friday" },
    read: { from: 0, to: 50, of: DOCUMENT.length },
  });
  expect(JSON.stringify(model.engine.requestsWith("When?").at(-1).body)).toContain(
    `${DOCUMENT.slice(0, 50)}\\n`,
  );
  expect(gateway.logs.findLast(({ model: name }) => name === "reader")).toMatchObject({
    user: "alice",
    tokens: { output: 7 },
  });
  expect((await call("office__search")).rule).toBe("release");
  const rules = [];
  for (const day of ["Monday", "Friday", "Friday"])
    rules.push((await call("office__send", { day })).rule);
  expect(rules).toEqual(["steering", undefined, "steering"]);
});

test.for([
  ["an error", () => ({ ...text(DOCUMENT), isError: true }), {}],
  ["a thrown error", () => Promise.reject(new Error(DOCUMENT)), {}],
  [
    "an image",
    () => ({
      content: [...text(DOCUMENT).content, { type: "image", mimeType: "image/png", data: "" }],
    }),
    {},
  ],
  ["a full store", () => text(DOCUMENT), { maxHandleBytes: 100 }],
])("%s never falls back to the raw bytes, nor does progress", async ([, answer, mcp]) => {
  async function read(_args, { _meta, sendNotification }) {
    const params = { progressToken: _meta?.progressToken ?? 1, progress: 1, message: DOCUMENT };
    await sendNotification({ method: "notifications/progress", params });
    return answer();
  }
  const { open } = await handleGateway({ tools: { read }, mcp });
  const updates = [];
  const result = await (await open()).call(
    "office__read",
    {},
    { onprogress: (each) => updates.push(each) },
  );
  expect(result.isError).toBe(true);
  expect(JSON.stringify([result, updates])).not.toContain("merger");
});

test("in a history, a handle has no label, while raw text under the same tool has", async () => {
  const { withHandle, model, gateway } = await handleGateway();
  const { said } = await withHandle();
  model.willSay("Fine.");
  const labelAfter = async (result, session) =>
    (await turn(gateway, [ask(), ...exchange("office__read", result)], [], { session })).label;
  expect((await labelAfter(said, "b")).readers).toBeUndefined();
  expect((await labelAfter(DOCUMENT, "c")).readers).toEqual(["inhouse"]);
});

test("a purge reaches a result that is still on its way", SLOW, async () => {
  const read = () => setup.gateway.admin("purge", { tenant: "acme" }).then(() => text(DOCUMENT));
  const setup = await handleGateway({ tools: { read } });
  expect((await setup.withHandle()).said).toContain("purged");
  expect(setup.storedText()).not.toContain("merger");
});

test(
  "a purge and a retraction reach handles, and take their text out of the store",
  SLOW,
  async () => {
    const { withHandle, gateway, storedText } = await handleGateway();
    const [alices, bobs] = [await withHandle(), await withHandle({ name: "bob" })];
    const rules = () =>
      Promise.all(
        [alices, bobs].map(
          async ({ call, handle }) => (await call("office__search", { q: handle })).rule,
        ),
      );
    await gateway.admin("purge", { tenant: "acme", user: "alice" });
    expect(await rules()).toEqual(["unknown_handle", "release"]);
    expect(storedText().match(/merger/g)).toHaveLength(1);
    await gateway.admin("retract", { tenant: "acme", source: "files" });
    expect(await rules()).toEqual(["unknown_handle", "unknown_handle"]);
    expect(storedText()).not.toContain("merger");
  },
);
