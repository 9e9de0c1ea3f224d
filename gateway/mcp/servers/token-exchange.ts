import { decodeJwt, type JWTPayload } from "jose";
import { LRUCache } from "lru-cache";
import { request } from "undici";
import { z } from "zod";
import { credential } from "../../../proto/config/fields.ts";
import type { TokenExchange } from "../../../proto/config/mcp.ts";
import { readBounded } from "../../../proto/input/bounded-read.ts";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import { isJsonObject, parseJson } from "../../../proto/support/json.ts";
import { ServerFailure } from "./server-failure.ts";

const GRANT_TYPE = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token";
const TIMEOUT_MS = 10_000;
const MAX_ANSWER_BYTES = 64 * 1024;
/** So that access which the issuer withdraws ends soon. */
const MAX_REUSE_SECONDS = 300;

const answerSchema = z.object({
  access_token: credential,
  expires_in: z.coerce.number().positive().default(60),
});

/** Trades callers' tokens for ones that only one server takes (RFC 8693). */
export class ExchangedTokens {
  readonly #tokens: LRUCache<string, string, string>;

  constructor(settings: TokenExchange, resource: string) {
    this.#tokens = new LRUCache({
      max: 10_000,
      ttl: 1,
      ignoreFetchAbort: true,
      async fetchMethod(_digest, _stale, { context: subjectToken, options }) {
        const { access_token, expires_in } = await exchange(settings, resource, subjectToken);
        checkIssued(access_token, subjectToken);
        // Half of its life is left for a call that starts at the last moment.
        options.ttl = Math.ceil(1000 * Math.min(expires_in / 2, MAX_REUSE_SECONDS));
        return access_token;
      },
    });
  }

  for(subjectToken: string): Promise<string> {
    return this.#tokens.forceFetch(sha256Hex(subjectToken), { context: subjectToken });
  }
}

async function exchange(
  { url, clientId, clientSecret, actorToken, audience, scope }: TokenExchange,
  resource: string,
  subjectToken: string,
): Promise<z.output<typeof answerSchema>> {
  const form = new URLSearchParams({
    grant_type: GRANT_TYPE,
    subject_token: subjectToken,
    subject_token_type: ACCESS_TOKEN,
    requested_token_type: ACCESS_TOKEN,
    ...(audience ? { audience } : { resource }),
    ...(scope && { scope }),
    ...(actorToken && { actor_token: actorToken, actor_token_type: ACCESS_TOKEN }),
  });
  const client = btoa([clientId, clientSecret].map(encodeURIComponent).join(":"));
  const { statusCode, body } = await request(url, {
    method: "POST",
    headers: {
      authorization: `Basic ${client}`,
      "content-type": "application/x-www-form-urlencoded",
    },
    body: form.toString(),
    signal: AbortSignal.timeout(TIMEOUT_MS),
    reset: true,
  }).catch(() => Promise.reject(failure("cannot be reached")));

  const broken = (): ServerFailure => failure("gave a broken answer");
  const read = readBounded(body, { maxBytes: MAX_ANSWER_BYTES, tooLarge: broken, broken });
  const text = (await read.bytes.finally(() => body.on("error", () => {}).destroy())).toString();
  const answer = statusCode === 200 ? answerSchema.safeParse(parseJson(text)).data : undefined;
  if (answer === undefined) throw failure(`gave no token (status ${statusCode})`);
  return answer;
}

/** An opaque token must be taken on trust. A JWT can be seen to name the user and the service. */
function checkIssued(issued: string, subjectToken: string): void {
  if (issued === subjectToken) throw failure("gave back the caller's own token");
  const [claims, own] = [issued, subjectToken].map(claimsOf);
  if (claims === undefined || own === undefined) return;
  const [service] = actorsIn(own);
  if (claims.sub !== own.sub || (service !== undefined && !actorsIn(claims).includes(service))) {
    throw failure("gave a token that does not name both the user and the service");
  }
}

function claimsOf(token: string): JWTPayload | undefined {
  try {
    return decodeJwt(token);
  } catch {
    return undefined;
  }
}

/** The current actor first. */
function actorsIn({ act }: Record<string, unknown>): unknown[] {
  return isJsonObject(act) ? [act.sub, ...actorsIn(act)] : [];
}

function failure(problem: string): ServerFailure {
  return new ServerFailure("failed", `its token endpoint ${problem}`);
}
