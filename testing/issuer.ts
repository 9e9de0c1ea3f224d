import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { serveHttp } from "./http-server.ts";

/** An identity provider with a real JWKS endpoint. */
export async function startIssuer(name = "https://login.test") {
  const issuer = { published: [], isDown: false, fetches: 0 };
  const server = await serveHttp((_request, response) => {
    issuer.fetches++;
    response.writeHead(issuer.isDown ? 500 : 200).end(JSON.stringify({ keys: issuer.published }));
  });

  async function newKey(kid, alg = "ES256") {
    const { publicKey, privateKey } = await generateKeyPair(alg);
    return { kid, alg, privateKey, jwk: { ...(await exportJWK(publicKey)), kid } };
  }
  const first = await newKey("first");
  issuer.published.push(first.jwk);

  function sign(claims = {}, { kid, alg, privateKey } = first) {
    const exp = Math.floor(Date.now() / 1000) + 600;
    const payload = { iss: name, aud: "kvfence", sub: "alice", exp, ...claims };
    return new SignJWT(payload).setProtectedHeader({ alg, kid }).sign(privateKey);
  }
  const entry = { issuer: name, audience: "kvfence", jwks: server.url, algorithms: ["ES256"] };
  return Object.assign(issuer, { first, newKey, sign, entry: { ...entry, tenant: "acme" } });
}

export const bearer = (token) => ({ authorization: `Bearer ${token}` });
