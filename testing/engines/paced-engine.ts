import { setTimeout as sleep } from "node:timers/promises";
import { sse, startFakeEngine } from "./fake-engine.ts";
import { finishChunk, textChunk } from "./scripted-gateway.ts";

export const WHOLE_TEXT = "one two";

/**
 * The double, answering `WHOLE_TEXT` in two steps to a prompt with a cue. `<slow>` pauses between
 * them, `<hold>` waits there until it is released, and `<mute>` waits before the first.
 */
export async function startPacedEngine(port, host) {
  const engine = await startFakeEngine({}, port, host);
  /** The requests that are waiting, oldest first. */
  const held = [];

  function hold(response, label) {
    return new Promise((resolve) => {
      const release = () => {
        if (held.includes(entry)) held.splice(held.indexOf(entry), 1);
        resolve();
      };
      const entry = { label, release };
      held.push(entry);
      response.on("close", release);
    });
  }

  engine.intercept = async ({ route, body }, response) => {
    const [, cue, label] = /<(slow|hold|mute)>(\w*)/.exec(JSON.stringify(body ?? "")) ?? [];
    if (route !== "/completions" || cue === undefined) return false;
    if (cue === "mute") await hold(response, label);
    response.write(sse(textChunk("one")));
    await (cue === "hold" ? hold(response, label) : sleep(50));
    response.end(`${sse(textChunk(" two"))}${sse(finishChunk("stop"))}data: [DONE]\n\n`);
    return true;
  };

  function releaseAll() {
    for (const { release } of [...held]) release();
  }
  return Object.assign(engine, { held, releaseAll });
}
