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

const NOT_REVOKED = "the keys that the new config revokes may still work; reload again";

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
    try {
      for (let load = this.#waiting; load !== undefined; load = this.#waiting) {
        this.#waiting = undefined;
        await this.#run(load);
      }
    } finally {
      this.#running = undefined;
    }
  }

  async #run(load: LoadConfig): Promise<void> {
    const { openRequests, metrics, problems, log } = this.#deployment;
    let next: Config | undefined;
    try {
      next = await load(this.#deployment.config);
      if (openRequests.isDraining) return;
      await this.#keys.withKeysOf(next, (whole) => this.#apply(whole));
    } catch (error) {
      const revoked = error instanceof RefusedConfig ? error.revoked : this.#revokedBy(next);
      const isRevoked = await this.#revoke(revoked);
      const { message } = error instanceof InputError ? error : asGatewayError(error, log);
      problems.reload = isRevoked ? message : `${message}\n${NOT_REVOKED}`;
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

  /** Says whether it succeeded. */
  async #revoke(hashes: readonly string[]): Promise<boolean> {
    if (hashes.length === 0) return true;
    const { log } = this.#deployment;
    try {
      await this.#keys.revoke(hashes);
    } catch (error) {
      log.error({ reason: asGatewayError(error, log).message }, NOT_REVOKED);
      return false;
    }
    const outcome = "the keys that the new config revokes are disabled, though it is refused";
    log.warn({ keyCount: hashes.length }, outcome);
    return true;
  }
}
