import { Ajv2020 } from "ajv/dist/2020.js";
import { Piscina } from "piscina";
import { expect, onTestFinished, test, vi } from "vitest";
import { Validation } from "./validation.ts";
import validate from "./validator-thread.ts";

test("a compiled schema is reused in its own domain, and never under padding", async () => {
  // The thread's work is done here, where its compilations can be counted.
  vi.spyOn(Piscina.prototype, "run").mockImplementation(async (task) => validate(task));
  const compile = vi.spyOn(Ajv2020.prototype, "compile");
  const validation = new Validation();
  onTestFinished(() => validation.close());

  async function compilations(domain, padding) {
    compile.mockClear();
    const job = { spec: { identity: { tenant: "acme" }, padding }, placement: { domain } };
    await validation.run(job, { schemaText: '{"type":"object"}' }, new AbortController().signal);
    return compile.mock.calls.length;
  }
  expect([await compilations("a"), await compilations("a"), await compilations("b")]).toEqual([
    1, 0, 1,
  ]);
  expect([await compilations("c", "padded"), await compilations("c", "padded")]).toEqual([1, 1]);
});
