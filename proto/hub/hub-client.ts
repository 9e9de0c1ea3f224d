import { EnvHttpProxyAgent, fetch, type RequestInit, type Response } from "undici";
import { systemCodeOf } from "../input/input-error.ts";
import { isSwitchedOn, savedToken } from "./hub-token.ts";

export const DEFAULT_REVISION = "main";
/** The hub answers alike for what does not exist and for what the caller may not see. */
export const NOT_OFFERED_STATUSES: readonly number[] = [401, 403, 404];

/** Requests for one model's files, with the endpoint, token and proxy that the environment names. */
export class HubClient {
  readonly #name: string;
  readonly #env: NodeJS.ProcessEnv;
  readonly #dispatcher = new EnvHttpProxyAgent({ headersTimeout: 60_000, bodyTimeout: 60_000 });
  readonly #givenToken: string | undefined;
  #savedToken: string | undefined;

  constructor(name: string, env: NodeJS.ProcessEnv) {
    this.#name = name;
    this.#env = env;
    this.#givenToken = (env.HF_TOKEN || env.HUGGING_FACE_HUB_TOKEN)?.trim() || undefined;
    this.#savedToken = this.#givenToken === undefined ? savedToken(env) : undefined;
  }

  /** A login expires, and that must not keep a public model away: `ask` is then tried without it. */
  async despiteExpiredLogin<Found>(
    ask: () => Promise<Found | undefined>,
  ): Promise<Found | undefined> {
    const found = await ask();
    if (found !== undefined || this.#savedToken === undefined) return found;
    this.#savedToken = undefined;
    return ask();
  }

  urlOf(revision: string, fileName: string): string {
    const endpoint = (this.#env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
    return `${endpoint}/${this.#name}/resolve/${encodeURIComponent(revision)}/${fileName}`;
  }

  async send(url: string, extra: Record<string, string>, init?: RequestInit): Promise<Response> {
    if (isSwitchedOn(this.#env.HF_HUB_OFFLINE)) {
      throw new Error("the hub cannot be reached while HF_HUB_OFFLINE is set");
    }
    const headers: Record<string, string> = { "accept-encoding": "identity", ...extra };
    const token = this.#givenToken ?? this.#savedToken;
    // fetch drops this header when a redirect leaves the hub.
    if (token !== undefined) headers.authorization = `Bearer ${token}`;
    try {
      return await fetch(url, { ...init, headers, dispatcher: this.#dispatcher });
    } catch (error) {
      const reason = systemCodeOf((error as Error).cause) ?? "no connection";
      throw new Error(`the hub cannot be reached (${reason})`);
    }
  }

  close(): Promise<void> {
    return this.#dispatcher.destroy();
  }
}
