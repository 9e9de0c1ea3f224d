import type { Config } from "../../proto/config/config.ts";
import { GatewayError } from "../core/errors.ts";
import type { Endpoint } from "../pipeline/lifecycle.ts";
import { type Host, MCP_PATH } from "./parts.ts";

const METADATA_PATH = `/.well-known/oauth-protected-resource${MCP_PATH}`;

/** Tells a client where to sign in (RFC 9728). No part of it comes from the request, so `Host` cannot redirect one. */
export function signInRoute({ latest }: Pick<Host, "latest">): Endpoint {
  const answer: Endpoint["answer"] = ({ reply }) => {
    const { mcp, issuers } = latest.config;
    const { signIn } = mcp;
    if (signIn === undefined) throw new GatewayError("not_found", "No sign-in is configured.");
    const metadata = {
      resource: signIn.url,
      authorization_servers: [...new Set(signIn.issuers.map((name) => issuers[name]?.issuer))],
      scopes_supported: signIn.scopes,
      bearer_methods_supported: ["header"],
    };
    reply.send(200, JSON.stringify(metadata));
  };
  return { method: "GET", path: METADATA_PATH, authenticate: () => undefined, answer };
}

/** A refused credential's error, with the challenge that leads a client to the metadata. */
export function withChallenge(error: unknown, { mcp: { signIn } }: Config): unknown {
  if (signIn === undefined || !(error instanceof GatewayError) || error.status !== 401)
    return error;
  // It keeps any prefix under which a proxy serves the gateway.
  const location = signIn.url.slice(0, -MCP_PATH.length) + METADATA_PATH;
  const challenge = `Bearer resource_metadata="${location}"`;
  return new GatewayError(error.code, error.message, { rule: error.rule, challenge });
}
