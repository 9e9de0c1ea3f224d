// @module-tag slow
import { expect, test } from "vitest";
import { runCliProcess } from "../../testing/cli.ts";
import { missing, needProgram, OUTSIDE } from "../../testing/prerequisites.ts";

const FLAGS =
  "bench worker --source tiny --prompt-tokens 512 --stream-tokens 4 --rounds 1 --threads 1";

const bench = (...flags) => runCliProcess([...FLAGS.split(" "), ...flags]);

test("bench worker measures a real miss, a real hit and batches", async () => {
  const result = JSON.parse((await bench("--json")).stdout);
  expect(result).toMatchObject({ schemaVersion: 1, promptTokens: expect.closeTo(512, -1) });
  expect(result.promptTokens - result.cachedTokens).toBeLessThanOrEqual(16);
  expect(result.worker.decodeTps).toBeGreaterThan(0);
  expect(Object.keys(result.worker.streamsTps)).toEqual(["1", "4", "8"]);
});

test("it runs a llama-server beside the worker", OUTSIDE, async (context) => {
  needProgram(context, "llama-server");
  const gguf =
    process.env.KVFENCE_TEST_GGUF ?? missing(context, "KVFENCE_TEST_GGUF names no model file");
  const { stdout } = await bench("--gguf", gguf, "--streams", "2", "--weights", "int8");
  expect(stdout).toMatch(/Output of 2 streams( +[\d.]+){3}\n\nllama\.cpp /);
});

test("a llama-server that cannot start is bad input", async () => {
  const { status, stderr } = await bench(
    "--gguf",
    "model.gguf",
    "--llama-server",
    "./no-such-program",
  );
  expect(status).toBe(2);
  expect(stderr).toContain("./no-such-program could not serve model.gguf");
});
