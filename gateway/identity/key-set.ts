import { createPublicKey, type JsonWebKey } from "node:crypto";
import { createLocalJWKSet, errors, type JWTVerifyGetKey } from "jose";
import { request } from "undici";
import { z } from "zod";
import { type Issuer, isUrl } from "../../proto/config/issuers.ts";
import { readBounded } from "../../proto/input/bounded-read.ts";
import { InputError, systemCodeOf } from "../../proto/input/input-error.ts";
import { decodeText, readJsonFile } from "../../proto/input/text-file.ts";
import { GatewayError } from "../core/errors.ts";
import type { Logger } from "../core/log.ts";

const FETCH_TIMEOUT_MS = 3000;
const MAX_BYTES = 1024 * 1024;
/** Anyone can send a token with an unknown key, so that alone must not flood the issuer. */
const MIN_REFRESH_GAP_MS = 1000;
/** Through an outage, known keys keep working for this many refresh intervals. */
const STALE_AFTER_INTERVALS = 12;

const keySetSchema = z.object({ keys: z.array(z.record(z.string(), z.unknown())) });

/** An issuer's public keys, read again on a schedule and when a token names an unknown one. */
export class KeySet {
  readonly #location: string;
  readonly #intervalMs: number;
  readonly #log: Logger;
  #keys: JWTVerifyGetKey | undefined;
  #loadedAtMs = Number.NEGATIVE_INFINITY;
  #triedAtMs = Number.NEGATIVE_INFINITY;
  #refreshing: Promise<void> | undefined;
  #isFailing = false;

  /** Throws an InputError for a file that holds no key set. A URL is fetched when first needed. */
  constructor({ jwks, refreshIntervalMs }: Issuer, log: Logger) {
    this.#location = jwks;
    this.#intervalMs = refreshIntervalMs;
    this.#log = log;
    if (!isUrl(jwks)) this.#take(readJsonFile(jwks, MAX_BYTES));
  }

  readonly keyFor: JWTVerifyGetKey = async (header, token) => {
    if (performance.now() - this.#loadedAtMs > this.#intervalMs) {
      const refreshed = this.#refresh();
      // During an outage, callers with known keys do not wait for each attempt to time out.
      if (!this.#isFailing || !this.#isUsable) await refreshed;
    }
    try {
      return await this.#usableKeys()(header, token);
    } catch (error) {
      if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
      await this.#refresh();
      return this.#usableKeys()(header, token);
    }
  };

  get #isUsable(): boolean {
    return performance.now() - this.#loadedAtMs < STALE_AFTER_INTERVALS * this.#intervalMs;
  }

  #usableKeys(): JWTVerifyGetKey {
    if (this.#keys !== undefined && this.#isUsable) return this.#keys;
    throw new GatewayError("issuer_unavailable", "The token's issuer's keys cannot be read now.");
  }

  async #refresh(): Promise<void> {
    const gapMs = Math.min(MIN_REFRESH_GAP_MS, this.#intervalMs);
    if (performance.now() - this.#triedAtMs >= gapMs) {
      this.#refreshing ??= this.#load().finally(() => {
        this.#triedAtMs = performance.now();
        this.#refreshing = undefined;
      });
    }
    await this.#refreshing;
  }

  async #load(): Promise<void> {
    const location = this.#location;
    try {
      this.#take(isUrl(location) ? await download(location) : readJsonFile(location, MAX_BYTES));
    } catch (error) {
      const reason = error instanceof InputError ? error.message : systemCodeOf(error);
      if (!this.#isFailing) this.#log.warn({ reason }, "the issuer's keys cannot be read");
      this.#isFailing = true;
    }
  }

  #take(document: unknown): void {
    const keys = keySetSchema.safeParse(document).data?.keys.filter(isPublicKey);
    // An issuer may withdraw every key, but a file that starts with none is a mistake.
    const isFirstFile = this.#keys === undefined && !isUrl(this.#location);
    if (keys === undefined || (keys.length === 0 && isFirstFile)) {
      throw new InputError(`${this.#location}: expected { "keys": [...] }, with a public key`);
    }
    this.#keys = createLocalJWKSet({ keys });
    this.#loadedAtMs = performance.now();
    this.#isFailing = false;
  }
}

function isPublicKey(key: JsonWebKey): boolean {
  try {
    return key.d === undefined && createPublicKey({ key, format: "jwk" }).type === "public";
  } catch {
    return false;
  }
}

async function download(url: string): Promise<unknown> {
  const { statusCode, body } = await request(url, {
    headers: { accept: "application/jwk-set+json, application/json" },
    signal: AbortSignal.timeout(FETCH_TIMEOUT_MS),
    reset: true,
  });
  const tooLarge = (): Error => new InputError(`the reply is over ${MAX_BYTES} bytes`);
  const read = readBounded(body, { maxBytes: MAX_BYTES, tooLarge });
  const bytes = await read.bytes.finally(() => body.destroy());
  if (statusCode !== 200) throw new InputError(`the reply's status is ${statusCode}`);
  return JSON.parse(decodeText(bytes));
}
