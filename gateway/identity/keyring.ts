import { decodeJwt } from "jose";
import type { Config } from "../../proto/config/config.ts";
import { MIN_KEY_LENGTH } from "../../proto/config/fields.ts";
import { isUrl } from "../../proto/config/issuers.ts";
import { bearerTokenOf, sha256Hex } from "../../proto/support/bearer-token.ts";
import { GatewayError } from "../core/errors.ts";
import type { RequestHeaders } from "../core/headers.ts";
import type { Logger } from "../core/log.ts";
import type { Caller } from "./caller.ts";
import { badToken } from "./claims.ts";
import { KeySet } from "./key-set.ts";
import { callerBehind } from "./proxy.ts";
import { Roster } from "./roster.ts";
import { TokenIssuer } from "./token-issuer.ts";
import type { UserRules } from "./user-rules.ts";

/** A key that is known, and no longer admitted. The log says whose it was. */
export class RetiredKey extends GatewayError {
  readonly holder: Caller;

  constructor(holder: Caller, rule: "disabled" | "expired" | "too_short") {
    super("invalid_api_key", `This API key is ${rule.replace("_", " ")}.`, { rule });
    this.holder = holder;
  }
}

/** Finds the caller behind an API key, a token or a trusted proxy. */
export class Keyring {
  /** With the holders of disabled keys, whose state may still be cached. */
  readonly everyone: readonly Caller[];
  readonly roster: readonly Caller[];
  readonly userRules: UserRules;
  readonly #roster: Roster;
  readonly #issuers = new Map<string, TokenIssuer>();
  readonly #issuerEntries: Config["issuers"];
  readonly #keySets = new Map<string, KeySet>();

  /** Keys fetched for `earlier` are kept, so that a reload during an outage locks no one out. */
  constructor(config: Config, log: Logger, earlier?: Keyring, roster: Roster = Roster.of(config)) {
    this.#issuerEntries = config.issuers;
    // A change to the keys file alone reads no other file, and so cannot fail for one.
    const keepsFiles = earlier !== undefined && earlier.#issuerEntries === config.issuers;
    this.#roster = roster;
    this.everyone = roster.everyone;
    this.roster = roster.admitted;
    this.userRules = roster.userRules;
    for (const [name, entry] of Object.entries(config.issuers)) {
      const source = `${entry.jwks} ${entry.refreshIntervalMs}`;
      const fetched =
        earlier && (keepsFiles || isUrl(entry.jwks)) ? earlier.#keySets.get(source) : undefined;
      const keys = fetched ?? new KeySet(entry, log.child({ issuer: name }));
      this.#keySets.set(source, keys);
      this.#issuers.set(entry.issuer, new TokenIssuer(name, entry, config.policies, keys));
    }
  }

  async authenticate(headers: RequestHeaders): Promise<Caller> {
    const credential = credentialOf(headers);
    if (credential === undefined) {
      throw new GatewayError("invalid_api_key", "Send an API key as Authorization: Bearer <key>.");
    }
    const holder = this.#roster.holders.get(sha256Hex(credential));
    if (holder === undefined) return this.#bearerOf(credential);
    if (holder.isDisabled) throw new RetiredKey(holder, "disabled");
    // A config that has only its hash could not tell.
    if (credential.length < MIN_KEY_LENGTH) throw new RetiredKey(holder, "too_short");
    if (holder.expiresAtMs !== undefined && Date.now() >= holder.expiresAtMs) {
      throw new RetiredKey(holder, "expired");
    }
    if (holder.identity.issuer === undefined) return holder;
    const proxy = this.#roster.proxies.get(holder);
    if (proxy === undefined) throw new Error("only a proxy's key has an issuer");
    return callerBehind(proxy, headers);
  }

  #bearerOf(token: string): Promise<Caller> {
    // Unverified, the claim only chooses whose keys the token must verify against.
    const claimed = this.#issuers.size > 0 ? claimedIssuerOf(token) : undefined;
    if (claimed === undefined)
      throw new GatewayError("invalid_api_key", "This API key is not known.");
    const issuer = this.#issuers.get(claimed);
    if (issuer === undefined) throw badToken("issuer", "is from an issuer that is not trusted");
    return issuer.authenticate(token).then((caller) => this.#amongNeighbours(caller));
  }

  #amongNeighbours(caller: Caller): Caller {
    return { ...caller, neighbours: this.#roster.neighboursOf(caller.identity.tenant) };
  }
}

export function credentialOf(headers: RequestHeaders): string | undefined {
  return (
    bearerTokenOf(headers.authorization?.toString()) ??
    (headers["x-api-key"] ?? headers["api-key"])?.toString()
  );
}

function claimedIssuerOf(token: string): string | undefined {
  try {
    return decodeJwt(token).iss ?? "";
  } catch {
    return undefined;
  }
}
