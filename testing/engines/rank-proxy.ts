// A proxy that makes one rank of a real engine look like a server of its own, and can add faults.
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { request } from "undici";
import { serveHttp } from "../http-server.ts";

/** The random words with which each gateway fills a stock engine's tokenizer cache. */
const FILLER = /^[a-z]{5}( [a-z]{5}){100,}$/;
const NO_TERMS = { vllm_xargs: undefined, custom_params: undefined };

/** Its settings can be changed while it runs. */
export async function startRankProxy(upstream, rank, settings = {}) {
  const proxy = { hidesPlugin: false, dropsTerms: false, calls: [], ...settings };
  const server = await serveHttp(async (incoming, outgoing) => {
    try {
      const body = incoming.method === "POST" ? JSON.parse(await text(incoming)) : undefined;
      proxy.calls.push({ path: incoming.url, body });
      if (proxy.hidesPlugin && incoming.url.startsWith("/v1/kvfence/")) {
        return outgoing.writeHead(404).end();
      }
      // That takes seconds for each gateway, and real-caches.test.ts tests it. A tokenizer that
      // merges no letters needs no filling.
      if (incoming.url.endsWith("/tokenize") && FILLER.test(body.prompt)) {
        return outgoing.end(JSON.stringify({ tokens: Array.from(body.prompt, () => 1) }));
      }
      const { authorization } = incoming.headers;
      const reply = await request(upstream + incoming.url, {
        method: incoming.method,
        headers: {
          authorization,
          "content-type": "application/json",
          "x-data-parallel-rank": String(rank),
        },
        body: body && JSON.stringify(proxy.dropsTerms ? { ...body, ...NO_TERMS } : body),
      });
      await pipeline(reply.body, outgoing.writeHead(reply.statusCode));
    } catch {
      outgoing.destroy();
    }
  });
  return Object.assign(proxy, server);
}
