import { Agent, request } from "undici";
import { deploymentTagOf } from "../../kvcache/purge.ts";
import { type HttpModel, MAX_RANKS } from "../../proto/config/models.ts";
import { readTextFile } from "../../proto/input/text-file.ts";

const TIMEOUT_MS = 30_000;

/**
 * The plugin keeps a design's blocks for minutes after its gateway has gone, and the next design
 * would find no room. A stock vLLM answers 404, and needs no such step.
 */
export async function freeBlocksOf(secret: string, entry: HttpModel, url: string): Promise<void> {
  const dispatcher = new Agent({ connect: { ca: entry.caFile && readTextFile(entry.caFile) } });
  const purge = { tags: [deploymentTagOf(secret)], revision: Number.MAX_SAFE_INTEGER };
  const body = JSON.stringify(purge);
  try {
    // The server refuses the first rank that it does not have.
    for (let rank = 0, status = 200; status === 200 && rank < MAX_RANKS; rank++) {
      const headers = {
        authorization: entry.apiKey && `Bearer ${entry.apiKey}`,
        "x-data-parallel-rank": String(rank),
      };
      const signal = AbortSignal.timeout(TIMEOUT_MS);
      const options = { method: "POST", headers, body, dispatcher, signal } as const;
      const reply = await request(`${url}/v1/kvfence/purge`, options);
      await reply.body.dump();
      status = reply.statusCode;
    }
  } finally {
    await dispatcher.close();
  }
}
