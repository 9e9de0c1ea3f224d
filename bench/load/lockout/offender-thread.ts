// The offender's thread. It uses `node:http`, which will send a request that it never finishes.
import { once, setMaxListeners } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { workerData } from "piscina";
import { lowerThreadPriority } from "../../../proto/threads/priority.ts";
import { replyText } from "../../overhead/mock/reply.ts";
import { addOutcome, OK, type Outcomes, outcomeOf } from "../../overhead/reply-check.ts";
import { CHAT_PATH } from "../../overhead/workload.ts";
import { BROKEN, HUNG_UP } from "../client.ts";
import { rotation } from "../traffic.ts";
import type { Orders, Volley } from "./offender.ts";

type EncodedVolley = Volley & { readonly bytes: Buffer };

const { url, keys, volleys, nice }: Orders = workerData;
lowerThreadPriority(nice);
const encodedVolleys = volleys.map((volley) => ({ ...volley, bytes: Buffer.from(volley.body) }));
const nextKey = rotation(keys);

export function ready(): void {}

export default async function takeTurn(seconds: number): Promise<Outcomes> {
  const signal = AbortSignal.timeout(Math.ceil(1000 * seconds));
  setMaxListeners(0, signal);
  const outcomes: Outcomes = {};
  const lane = async (volley: EncodedVolley): Promise<void> => {
    const key = nextKey();
    for (let count = 0; count < volley.maxSends && !signal.aborted; count++) {
      const outcome = send(volley, key, signal).catch(() => (signal.aborted ? HUNG_UP : BROKEN));
      addOutcome(outcomes, await outcome);
    }
  };
  await Promise.all(
    encodedVolleys.flatMap((volley) =>
      Array.from({ length: volley.laneCount }, () => lane(volley)),
    ),
  );
  return outcomes;
}

async function send(volley: EncodedVolley, key: string, signal: AbortSignal): Promise<string> {
  const { path = CHAT_PATH, bytes, missingBytes = 0, hangUpAfterTokens } = volley;
  const headers = {
    "content-type": "application/json",
    "content-length": bytes.length + missingBytes,
    authorization: `Bearer ${key}`,
  };
  // An error after the reply has begun also ends the reading of it, and is counted there.
  const outgoing = request(url + path, { method: "POST", headers, signal }).on("error", () => {});
  outgoing.flushHeaders();
  outgoing.write(bytes);
  if (missingBytes === 0) outgoing.end();
  try {
    const [reply] = await once(outgoing, "response");
    return await read(reply, hangUpAfterTokens);
  } finally {
    if (missingBytes > 0) outgoing.destroy();
  }
}

async function read(reply: IncomingMessage, hangUpAfterTokens?: number): Promise<string> {
  const status = Number(reply.statusCode);
  if (status !== 200) {
    const body = (await reply.toArray()).join("");
    return outcomeOf({ status, body, publicUse: undefined }, { text: "", isStreamed: false });
  }
  let tokenCount = 0;
  for await (const chunk of reply) {
    if (hangUpAfterTokens === undefined) continue;
    tokenCount += String(chunk).split(replyText(1)).length - 1;
    if (tokenCount >= hangUpAfterTokens) return HUNG_UP;
  }
  return OK;
}
