// The mock engine's process. It shares cores with what is measured, so it does as little as it can.
import type { ServerResponse } from "node:http";
import { LRUCache } from "lru-cache";
import { serveParent } from "../child-server.ts";
import { embedder } from "./embeddings.ts";
import { Pacer } from "./pacer.ts";
import { MockPlugin } from "./plugin.ts";
import { ProbeReplies } from "./probe-replies.ts";
import { Renderings } from "./renderings.ts";
import { proseTokens, streamedReply, streamOf, wholeReply } from "./reply.ts";
import type { MockSettings } from "./settings.ts";
import { stampedRenderingOf, stampedTokenCountOf } from "./stamped-prompts.ts";
import { Stepper } from "./stepper.ts";

const STREAM_HEADERS = { "content-type": "text/event-stream" };
const JSON_HEADERS = { "content-type": "application/json" };
const FIELD_VALUE_BYTES = 16;

const settings: MockSettings = JSON.parse(process.argv[2] ?? "");
const { port, replyTokens, token, heldMaxTokens, vectorLength, pace, steady } = settings;
const counts = { promptTokens: 256, cachedTokens: 0, replyTokens, token };
const whole = Buffer.from(wholeReply(counts));
/** By the prompt's length. */
const streams = new LRUCache<number, { readonly pieces: string[]; readonly streamed: Buffer }>({
  max: 1024,
  memoMethod(promptTokens) {
    const pieces = streamedReply({ ...counts, promptTokens });
    return { pieces, streamed: Buffer.from(pieces.join("")) };
  },
});
const pacer = pace && new Pacer(pace);
/** By the prompt's length too. */
const steppers =
  steady &&
  new LRUCache<number, Stepper>({
    max: 16,
    memoMethod(promptTokens) {
      const pieces = streamOf(proseTokens(steady.replyTokens), {
        ...counts,
        ...steady,
        promptTokens,
      });
      return new Stepper(pieces, steady.tokensPerSecond);
    },
  });
const embed = vectorLength && embedder(vectorLength);
const probeReplies = new ProbeReplies(settings.hasPlugin ? new MockPlugin() : undefined);
const renderings = new Renderings();

/** As an engine whose scheduler is stuck: it takes generations, and answers every other route. */
let isHung = false;
process.on("SIGUSR2", () => {
  isHung = true;
  pacer?.halt();
});

serveParent(port ?? 0, (path, body, response) => {
  if (isHung && path.endsWith("/completions")) return;
  if (embed && path === "/v1/embeddings") {
    embed(body, response);
    return;
  }
  if (path === "/v1/chat/completions/render") {
    render(body, response);
    return;
  }
  // Only the gateway's own requests ask for a single token.
  const isLoad = path.endsWith("/chat/completions") && scalarField(body, "max_tokens") !== "1";
  if (isLoad) {
    generate(body, response);
    return;
  }
  const reply = probeReplies.answer(path, body.toString());
  response.writeHead(reply === undefined ? 404 : 200).end(reply);
});

function render(body: Buffer, response: ServerResponse): void {
  const pieces = stampedRenderingOf(body) ?? [renderings.replyTo(body)];
  const length = pieces.reduce((sum, piece) => sum + piece.length, 0);
  response.writeHead(200, { ...JSON_HEADERS, "content-length": length }).cork();
  for (const piece of pieces) response.write(piece);
  response.end();
}

function generate(body: Buffer, response: ServerResponse): void {
  const isStreamed = scalarField(body, "stream") === "true";
  response.writeHead(200, isStreamed ? STREAM_HEADERS : JSON_HEADERS);
  const promptTokens =
    stampedTokenCountOf(body) ?? renderings.tokenCountOf(body) ?? counts.promptTokens;
  const { pieces, streamed } = streams.memo(promptTokens);
  const maxTokens = Number(scalarField(body, "max_tokens"));
  if (maxTokens === heldMaxTokens) response.write(pieces[0]);
  else if (maxTokens === steady?.replyTokens) steppers?.memo(promptTokens).send(response);
  else if (pacer && isStreamed) pacer.send(response, pieces);
  else response.end(isStreamed ? streamed : whole);
}

/** Reads a field without parsing the body. A quote inside a string is escaped, so cannot match. */
function scalarField(body: Buffer, name: string): string | undefined {
  const key = `"${name}":`;
  const keyAt = body.lastIndexOf(key);
  if (keyAt < 0) return undefined;
  const valueAt = keyAt + key.length;
  return /\w+/.exec(body.toString("latin1", valueAt, valueAt + FIELD_VALUE_BYTES))?.[0];
}
