import { carriesToken, passwordOf } from "../../../proto/support/bearer-token.ts";
import { GatewayError } from "../../core/errors.ts";
import type { RequestHeaders } from "../../core/headers.ts";

export function requireAdminKey(
  { authorization }: RequestHeaders,
  adminKey: string | undefined,
): undefined {
  if (adminKey !== undefined && carriesToken(authorization?.toString(), adminKey)) return;
  throw new GatewayError("invalid_api_key", "Send the admin key as Authorization: Bearer <key>.");
}

/**
 * Also takes the key as the password that a browser asks for. A browser sends that by itself from
 * then on, whichever page asks it to, so it must open nothing that makes a change.
 */
export function requireAdminKeyOrPassword(
  { authorization }: RequestHeaders,
  adminKey: string | undefined,
): undefined {
  const given = `Bearer ${passwordOf(authorization?.toString()) ?? ""}`;
  if (adminKey !== undefined && carriesToken(given, adminKey)) return;
  throw new GatewayError("invalid_api_key", "Give the admin key as the password, with any name.", {
    challenge: 'Basic realm="kvfence admin", charset="UTF-8"',
  });
}
