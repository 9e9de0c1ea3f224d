import { errors, type JWTPayload, type JWTVerifyOptions, jwtVerify } from "jose";
import type { Issuer } from "../../proto/config/issuers.ts";
import type { Policy } from "../../proto/config/policies.ts";
import { GatewayError } from "../core/errors.ts";
import type { Caller } from "./caller.ts";
import { badToken, callerOfToken } from "./claims.ts";
import type { KeySet } from "./key-set.ts";

/** For an issuer whose clock runs ahead of ours. Expiry gets no such allowance. */
const CLOCK_TOLERANCE_SECONDS = 5;

/** Verifies one issuer's tokens. */
export class TokenIssuer {
  readonly #name: string;
  readonly #entry: Issuer;
  readonly #policies: Readonly<Record<string, Policy>>;
  readonly #keys: KeySet;
  readonly #options: JWTVerifyOptions;

  constructor(name: string, entry: Issuer, policies: Record<string, Policy>, keys: KeySet) {
    this.#name = name;
    this.#entry = entry;
    this.#policies = policies;
    this.#keys = keys;
    this.#options = {
      issuer: entry.issuer,
      audience: entry.audience,
      algorithms: entry.algorithms,
      requiredClaims: ["exp"],
      clockTolerance: CLOCK_TOLERANCE_SECONDS,
    };
  }

  async authenticate(token: string): Promise<Caller> {
    const payload = await this.#verify(token).catch((error) => {
      throw refusalOf(error);
    });
    if ((payload.exp ?? 0) * 1000 <= Date.now()) throw expired();
    return callerOfToken(payload, this.#name, this.#entry, this.#policies);
  }

  async #verify(token: string): Promise<JWTPayload> {
    try {
      return (await jwtVerify(token, this.#keys.keyFor, this.#options)).payload;
    } catch (error) {
      if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
      // A token that names no key may be signed with either one during a rotation.
      for await (const key of error) {
        try {
          return (await jwtVerify(token, key, this.#options)).payload;
        } catch (failure) {
          if (!(failure instanceof errors.JWSSignatureVerificationFailed)) throw failure;
        }
      }
      throw error;
    }
  }
}

function refusalOf(error: unknown): GatewayError {
  if (error instanceof GatewayError) return error;
  if (error instanceof errors.JWTExpired) return expired();
  if (error instanceof errors.JOSEAlgNotAllowed) {
    return badToken("algorithm", "is not signed with an algorithm that its issuer is allowed");
  }
  if (error instanceof errors.JWTClaimValidationFailed) {
    return badToken("claims", `has a missing or wrong "${error.claim}" claim`);
  }
  return badToken("signature", "is not signed with a known key of its issuer");
}

function expired(): GatewayError {
  return badToken("expired", "has expired");
}
