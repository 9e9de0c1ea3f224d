import { expect, test } from "vitest";
import { configOf, SECRET, say, under } from "../../../testing/gateway.ts";
import { NOTHING_REVOKED } from "../../state/revocations.ts";
import { traceRecordOf } from "../../telemetry/trace-record.ts";
import { JobFactory } from "../job.ts";
import { prefixMissOf } from "../near-miss.ts";
import { publicPromptsOf } from "../public-prompts.ts";

const HANDBOOK = "Refunds take ten days, and go back to the card that paid. Shipping is free.";
const ENTRIES = {
  support: { text: "Be brief.", messages: say(HANDBOOK) },
  grader: { prompt: "Grade this: ", tenants: ["acme"] },
};

const promptsOf = (publicPrompts) => publicPromptsOf(SECRET, configOf({ publicPrompts }));
const chat = (messages) => ({ kind: "chat", messages, tools: [] });

function jobOf(jobs, input, tenant = "acme", fields = {}) {
  const caller = { identity: { tenant, user: "alice" }, policy: { scope: "user" } };
  const request = { model: "m", input, narrowing: {}, ...fields };
  return jobs.create(request, caller, { revocations: NOTHING_REVOKED });
}

test("an entry's turns and its prompt match for the tenants that it names", () => {
  const jobs = new JobFactory(SECRET, promptsOf(ENTRIES));
  const text = { kind: "text", text: "Grade this: 2 + 2 = 5" };
  expect(jobOf(jobs, text).promptName).toBe("grader");
  expect(jobOf(jobs, text).readable.audiences).toMatchObject([
    { kind: "everyone" },
    { tenant: "acme" },
  ]);
  expect(jobOf(jobs, text, "globex").readable).toMatchObject({
    prefixes: [],
    audiences: [{ kind: "everyone" }],
  });
  const pooled = jobOf(jobs, text, "acme", { pooling: { task: "embeddings" } });
  expect(pooled.readable).toEqual({ prefixes: [], audiences: [] });

  const job = jobOf(jobs, chat(under("Be brief.", `${HANDBOOK} Why?`)), "globex");
  expect(job.readable.prefixes).toMatchObject([{ name: "support" }]);
  const { prefix } = traceRecordOf(SECRET, { job, replyText: "", usage: {} });
  expect(prefix.characters).toBe("Be brief.".length + HANDBOOK.length);
  expect(job.withInput(job.request.input).readable.prefixes).toHaveLength(1);
  expect(job.withInput(chat(under("Be brief.", "Why?"))).readable.prefixes).toEqual([]);
});

test("a request that parts from a prefix late is a near miss, and one that parts at once is not", () => {
  const jobs = new JobFactory(SECRET, promptsOf(ENTRIES));
  const missOf = (text) => prefixMissOf(jobOf(jobs, chat(under("Be brief.", text))), jobs.prefixes);
  expect(missOf(HANDBOOK.replace("free", "dear"))).toMatchObject({
    prefix: { name: "support" },
    reason: "text_differs",
  });
  expect(missOf("Refunds, please.")).toBeUndefined();
  expect(missOf(`${HANDBOOK} Why?`)).toBeUndefined();
});

test("a reload changes only the prefixes whose entries changed", () => {
  const jobs = new JobFactory(SECRET, promptsOf(ENTRIES));
  const changes = [];
  jobs.prefixes.watch((change) => changes.push(change));
  jobs.prompts = promptsOf({ ...ENTRIES, grader: { prompt: "Mark this: " } });
  expect(changes).toMatchObject([
    { added: [{ input: { text: "Mark this: " } }], removed: [{ input: { text: "Grade this: " } }] },
  ]);
});

test.for([
  [{}, "expected either text or file, or messages"],
  [{ prompt: "a", text: "b" }, "nothing but tenants beside prompt"],
  [{ messages: say("a"), messagesFile: "b" }, "not both"],
  [{ messages: under("a", "b") }, "role"],
])("the entry %j is refused", ([entry, message]) => {
  expect(() => promptsOf({ entry })).toThrow(message);
});
