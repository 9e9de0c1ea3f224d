import type { IncomingHttpHeaders } from "node:http";
import type { Claim, Identity, Narrowing } from "../kvcache/domain.ts";
import { bearerTokenOf, sha256Hex } from "../proto/bearer-token.ts";
import type { Config } from "../proto/config/config.ts";
import { keyHashOf } from "../proto/config/cross-checks.ts";
import type { Policy } from "../proto/config/schema.ts";
import { GatewayError } from "./errors.ts";

export interface Caller {
  readonly identity: Identity;
  readonly policy: Policy;
}

export function claimOf({ identity, policy }: Caller, narrowing: Narrowing = {}): Claim {
  return {
    scope: policy.scope,
    identity,
    narrowing,
    padding: policy.padding && JSON.stringify(policy.padding),
  };
}

/** Finds callers by their key's hash, so that a lookup's timing says nothing about any key. */
export class Keyring {
  readonly #callers = new Map<string, Caller>();

  constructor({ keys, policies }: Config) {
    for (const entry of keys) {
      const { tenant, user, session, role } = entry;
      const policy = policies[entry.policy];
      if (policy === undefined) throw new Error("a checked config names only its own policies");
      this.#callers.set(keyHashOf(entry), { identity: { tenant, user, session, role }, policy });
    }
  }

  get callers(): Caller[] {
    return [...this.#callers.values()];
  }

  authenticate(headers: IncomingHttpHeaders): Caller {
    const key = bearerTokenOf(headers.authorization) ?? headers["x-api-key"]?.toString();
    if (key === undefined) {
      throw new GatewayError("invalid_api_key", "Send an API key as Authorization: Bearer <key>.");
    }
    const caller = this.#callers.get(sha256Hex(key));
    if (caller === undefined)
      throw new GatewayError("invalid_api_key", "This API key is not known.");
    return caller;
  }
}
