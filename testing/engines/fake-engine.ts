// A double for an OpenAI-style engine on a real socket, for faults and fleets that real ones cannot
// give us here.
import { json } from "node:stream/consumers";
import { serveHttp } from "../http-server.ts";
import { callOf, engineModel, refuse } from "./engine-model.ts";

export { delta, sse } from "./engine-model.ts";

/** It takes the settings of `engineModel`, which can be changed while it runs. */
export async function startFakeEngine(settings = {}, port = 0, host = undefined) {
  const engine = engineModel(settings);
  /** Every generation request, probes and warm-ups too. `requestsWith` finds a caller's. */
  engine.requests = [];

  const server = await serveHttp(
    async (request, response) => {
      const { url, headers, method } = request;
      try {
        const body = method === "POST" ? await json(request) : undefined;
        const call = callOf({ url, headers, body });
        if (call.route === "/completions") engine.requests.push(call);
        await engine.answer(call, response);
      } catch (error) {
        refuse(response, error);
      }
    },
    port,
    host,
  );

  const requestsWith = (text) =>
    engine.requests.filter(({ body }) => JSON.stringify(body).includes(text));
  /** Answers the requests that contain `text` with `answer`, and leaves probes alone. */
  function script(text, answer) {
    engine.intercept = async (call, response) => {
      if (call.route !== "/completions" || !JSON.stringify(call.body).includes(text)) return false;
      await answer(response, call);
      return true;
    };
  }
  return Object.assign(engine, server, { requestsWith, script });
}

/** For tests of what becomes of a scripted reply, which would spend most of their time on probes. */
export const UNPROBED = { verify: false, healthIntervalMs: 2000 };

/** A config's `models`, for engines at these URLs. */
export function modelsAt(engine, urls, settings = {}) {
  return { m: { engine, urls, healthIntervalMs: 200, ...settings } };
}
