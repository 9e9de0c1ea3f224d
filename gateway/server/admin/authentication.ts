import { carriesToken } from "../../../proto/support/bearer-token.ts";
import { GatewayError } from "../../core/errors.ts";
import type { RequestHeaders } from "../../core/headers.ts";

export function requireAdminKey(
  { authorization }: RequestHeaders,
  adminKey: string | undefined,
): undefined {
  if (adminKey !== undefined && carriesToken(authorization?.toString(), adminKey)) return;
  throw new GatewayError("invalid_api_key", "Send the admin key as Authorization: Bearer <key>.");
}
