import { Ajv2020 } from "ajv/dist/2020.js";
import { expect, onTestFinished, test, vi } from "vitest";
import { SLOW } from "../../../testing/slow.ts";
import { SYSTEM_CLOCK } from "../../core/clock.ts";
import { ANY_NEIGHBOURS } from "../../identity/caller.ts";
import { heldToContract } from "./reader-reply.ts";
import { Validation } from "./validation.ts";
import { validate } from "./validator-process.ts";

const { signal } = new AbortController();
const PLAIN = '{"type":"object"}';

test("a compiled schema is reused in its own domain, and never under padding", async () => {
  // The process's work is done here, where its compilations can be counted.
  const validation = { run: async (_caller, task) => validate(task) };
  const compile = vi.spyOn(Ajv2020.prototype, "compile");

  async function compilations(domain, padding) {
    compile.mockClear();
    const job = { spec: { padding }, resolved: { domain } };
    await heldToContract({ contract: { schemaText: PLAIN }, validation, note() {} })(job);
    return compile.mock.calls.length;
  }
  expect([await compilations("a"), await compilations("a"), await compilations("b")]).toEqual([
    1, 0, 1,
  ]);
  expect([await compilations("c", "padded"), await compilations("c", "padded")]).toEqual([1, 1]);
});

test(
  "a pattern that V8 takes minutes to compile is ended, and holds up no other tenant",
  SLOW,
  async () => {
    const validation = new Validation(SYSTEM_CLOCK);
    onTestFinished(() => validation.close());
    const ended = [];
    async function check(tenant, principal, schemaText) {
      const caller = { identity: { tenant }, principal, neighbours: ANY_NEIGHBOURS };
      const verdict = await validation.run(caller, { schemaText }, signal);
      ended.push(principal);
      return verdict;
    }
    await Promise.all([check("acme", "warm", PLAIN), check("globex", "warm", PLAIN)]);

    // Much deeper, and V8 refuses it at once.
    const pattern = `${"(".repeat(2000)}a${")*".repeat(2000)}`;
    const costly = JSON.stringify({ properties: { a: { type: "string", pattern } } });
    const verdicts = await Promise.all([
      check("acme", "alice", costly),
      check("acme", "bob", PLAIN),
      check("globex", "zoe", PLAIN),
    ]);
    expect(verdicts).toEqual([{ rule: expect.any(String) }, { json: "" }, { json: "" }]);
    expect(ended.slice(2)).toEqual(["zoe", "alice", "bob"]);
  },
);
