import type { ServerResponse } from "node:http";
import { serveOnLoopback } from "../../overhead/child-server.ts";
import { ProbeReplies } from "../../overhead/mock/probe-replies.ts";
import { type Prompt, renderPrompt } from "../../overhead/mock/prompt.ts";
import { streamedReply } from "../../overhead/mock/reply.ts";
import { MODEL } from "../../overhead/mock/settings.ts";
import { CHAT_PATH } from "../../overhead/workload.ts";
import { CAPACITY_BLOCKS, Engine, type Generation } from "./engine.ts";
import { BLOCK_TOKENS, reportedTokens } from "./hardware.ts";

/** A frame for each token would spend the machine on relaying them. */
const FRAME_TOKENS = 32;

interface Body extends Prompt {
  readonly cache_salt?: string;
  readonly max_tokens?: number;
}

export interface ModelledReplica {
  readonly url: string;
  readonly engine: Engine;
  stop(): Promise<void>;
}

const ROUTES: Record<string, (engine: Engine, text: string) => string> = {
  "/metrics": metricsOf,
  // A tokenizer that merges no letters has no cache of words, which each gateway would first fill.
  "/tokenize"(_, text) {
    const tokens = [...Buffer.from(renderPrompt(JSON.parse(text)))];
    return JSON.stringify({ count: tokens.length, tokens });
  },
};

/** Serves an engine as vLLM would. The gateway's own requests are answered at once, outside it. */
export async function startReplica(): Promise<ModelledReplica> {
  const engine = new Engine();
  const probeReplies = new ProbeReplies();
  const server = await serveOnLoopback(0, (path, bytes, response) => {
    const text = bytes.toString();
    const body: Body = path === CHAT_PATH ? JSON.parse(text) : {};
    // Only the gateway's own requests ask for a single token.
    if ((body.max_tokens ?? 1) > 1) {
      generate(engine, body, response);
      return;
    }
    const reply = ROUTES[path]?.(engine, text) ?? probeReplies.answer(path, text);
    response.writeHead(reply === undefined ? 404 : 200).end(reply);
  });
  return { ...server, engine };
}

function generate(engine: Engine, body: Body, response: ServerResponse): void {
  const { cache_salt: salt = "", max_tokens: replyTokens = 1 } = body;
  const prompt = renderPrompt(body);
  let pieces: string[] | undefined;
  const generation: Generation = {
    salt,
    prompt,
    replyTokens,
    onToken(madeTokens, cachedTokens) {
      pieces ??= streamedReply({
        promptTokens: reportedTokens(prompt.length),
        cachedTokens: reportedTokens(cachedTokens),
        replyTokens,
        frameTokens: FRAME_TOKENS,
      });
      if (madeTokens === replyTokens) response.end(pieces.join(""));
      else if (madeTokens % FRAME_TOKENS === 1 && pieces.length > 1) response.write(pieces.shift());
    },
  };
  response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  response.once("close", () => engine.remove(generation));
  engine.add(generation);
}

function metricsOf({ load }: Engine): string {
  const labels = `engine="0",model_name="${MODEL}"`;
  const cache = `block_size="${reportedTokens(BLOCK_TOKENS)}",num_gpu_blocks="${CAPACITY_BLOCKS}"`;
  return [
    gauge("num_requests_running", labels, load.runningCount),
    gauge("num_requests_waiting", labels, load.waitingCount),
    gauge("kv_cache_usage_perc", labels, load.cacheUse),
    gauge("cache_config_info", `${cache},engine="0"`, 1),
  ].join("");
}

function gauge(name: string, labels: string, value: number): string {
  return `# TYPE vllm:${name} gauge\nvllm:${name}{${labels}} ${value}\n`;
}
