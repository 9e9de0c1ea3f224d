import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import { missing } from "../prerequisites.ts";
import { MAX_TOKENS, QUESTION } from "./task.ts";

const SCRIPT = fileURLToPath(new URL("openai_client.py", import.meta.url));

/** Python's `openai`, through `api`: chat or responses. */
export function python(target, api, context) {
  const interpreter = process.env.KVFENCE_TEST_PYTHON;
  if (!interpreter) missing(context, "KVFENCE_TEST_PYTHON names no Python with openai installed");

  async function perform(task, { run, ...options } = {}) {
    const job = { ...target, ...options, api, task, question: QUESTION, maxTokens: MAX_TOKENS };
    const child = spawn(interpreter, [SCRIPT, JSON.stringify(job)], {
      stdio: ["pipe", "pipe", "inherit"],
    });
    onTestFinished(() => void child.kill());
    for await (const line of createInterface(child.stdout)) {
      const { call, result, error } = JSON.parse(line);
      if (error) throw new Error(error);
      if (!call) return result;
      child.stdin.write(`${run(call)}\n`);
    }
    throw new Error("Python ended with no result");
  }

  return {
    stream: () => perform("stream"),
    structured: () => perform("structured"),
    useTool: (options) => perform("use_tool", options),
  };
}
