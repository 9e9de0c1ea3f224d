// A double for a server that embeds or reranks, whose replies a test writes.
import { gatewayForTest } from "../gateway.ts";
import { modelsAt, startFakeEngine } from "./fake-engine.ts";

export const base64Of = (vector) =>
  Buffer.from(Float32Array.from(vector).buffer).toString("base64");

/** Answers each input with this vector, as it is given. */
export const embeddingsOf =
  (embedding) =>
  ({ input }) => ({
    data: input.map((_, index) => ({ index, embedding })),
    usage: { prompt_tokens: input.length },
  });

/** A gateway before `replicaCount` such servers. `bodies` are those that callers' requests became. */
export async function poolingGateway(
  { engine: kind = "vllm", task = "embeddings", replicaCount = 1, ...entry },
  replyTo,
  changes = {},
) {
  const bodies = [];
  async function intercept({ route, body }, response) {
    if (route !== `/${task}`) return false;
    bodies.push(body);
    const reply = JSON.stringify(await replyTo(body));
    response.setHeader("connection", "close").end(reply);
    return true;
  }
  const engines = await Promise.all(
    Array.from({ length: replicaCount }, () => startFakeEngine({ intercept })),
  );
  const urls = engines.map(({ url }) => url);
  const settings = { task, verify: false, healthIntervalMs: 60_000, ...entry };
  const gateway = await gatewayForTest({ models: modelsAt(kind, urls, settings), ...changes });
  bodies.length = 0;

  async function send(body, name = "alice") {
    const response = await gateway.post(name, body, { path: `/v1/${task}` });
    return { status: response.status, headers: response.headers, body: await response.json() };
  }
  return { gateway, send, bodies };
}
