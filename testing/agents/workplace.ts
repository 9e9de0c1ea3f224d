import { keyOf } from "../gateway.ts";
import { scratchFolder } from "../scratch.ts";
import { AGENTS } from "./agents.ts";
import { needAgents, runInSandbox } from "./sandbox.ts";

const DOT_PNG =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";

/** One person's key, home and project, and a way to run an agent there. */
export function workplace(context, agent, settings = {}) {
  const installed = needAgents(context);
  const home = scratchFolder();
  const files = { "notes.txt": "The door is red.\n", "dot.png": Buffer.from(DOT_PNG, "base64") };
  const cwd = scratchFolder(files);
  function run(url, task, options = {}) {
    const facts = { installed, home, key: keyOf("alice"), task, ...settings, ...options };
    const { command, env } = AGENTS[agent].prepare(facts);
    return runInSandbox(url, command, { cwd, home, env });
  }
  return { cwd, home, run };
}
