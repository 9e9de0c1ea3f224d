import type { Config } from "../../proto/config/config.ts";
import { keyHashOf } from "../../proto/config/keys.ts";
import { revokedIn } from "../../proto/config/salvage.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { asGatewayError } from "../core/log.ts";
import { Roster } from "../identity/roster.ts";
import { RefusedConfig } from "./config-loader.ts";
import type { Deployment } from "./deployment.ts";
import type { KeysWatcher } from "./keys-watcher.ts";
import { reload } from "./reload.ts";

/** Gives a new config, without its keys file. */
export type LoadConfig = (inForce: Config) => Config | Promise<Config>;

/** Runs one reload at a time. Those asked for meanwhile become one more. */
export class Reloader {
  readonly #deployment: Deployment;
  readonly #first: Config;
  readonly #keys: KeysWatcher;
  readonly #renewCertificates: (next: Config) => void;
  #waiting: LoadConfig | undefined;
  #running: Promise<void> | undefined;

  constructor(deployment: Deployment, keys: KeysWatcher, renew: (next: Config) => void) {
    this.#deployment = deployment;
    this.#first = deployment.config;
    this.#keys = keys;
    this.#renewCertificates = renew;
  }

  request(load: LoadConfig): Promise<void> {
    this.#waiting = load;
    this.#running ??= this.#runWaiting();
    return this.#running;
  }

  async #runWaiting(): Promise<void> {
    for (let load = this.#waiting; load !== undefined; load = this.#waiting) {
      this.#waiting = undefined;
      await this.#run(load);
    }
    this.#running = undefined;
  }

  async #run(load: LoadConfig): Promise<void> {
    const { openRequests, metrics, troubles, log } = this.#deployment;
    let next: Config | undefined;
    try {
      next = await load(this.#deployment.config);
      if (openRequests.isDraining) return;
      await this.#keys.withKeysOf(next, (whole) => this.#apply(whole));
    } catch (error) {
      await this.#revoke(error instanceof RefusedConfig ? error.revoked : this.#revokedBy(next));
      const { message } = error instanceof InputError ? error : asGatewayError(error, log);
      troubles.reload = message;
      metrics.countReload("failed");
      log.error({ reason: message }, "the config is not reloaded; the old one stays");
    }
  }

  async #apply(next: Config): Promise<void> {
    const { openRequests, metrics, log } = this.#deployment;
    const roster = await Roster.inTurns(next);
    if (openRequests.isDraining) return;
    this.#renewCertificates(next);
    reload(this.#deployment, this.#first, next, roster);
    this.#keys.follow();
    metrics.countReload("ok");
    log.info("the config is reloaded");
  }

  /** For a config that was read, but could not be taken up. */
  #revokedBy(next: Config | undefined): string[] {
    if (next === undefined) return [];
    const keys = next.ownKeys;
    const barred = keys.filter(({ disabled }) => disabled).map(keyHashOf);
    return revokedIn({ keys, barred, hasWholeList: true }, this.#deployment.config.ownKeys);
  }

  async #revoke(hashes: readonly string[]): Promise<void> {
    if (hashes.length === 0) return;
    await this.#keys.revoke(hashes);
    const outcome = "the keys that the new config revokes are disabled, though it is refused";
    this.#deployment.log.warn({ keyCount: hashes.length }, outcome);
  }
}
