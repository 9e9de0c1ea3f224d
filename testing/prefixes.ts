import { freshText, keyOf, say } from "./gateway.ts";

/** Ways to call `/v1/prefixes` with the key `keyOf(holder)`. Each gives the status beside the body. */
export function prefixesOf({ url }, holder, credential = keyOf(holder)) {
  async function call(method, path, body?, headers = {}) {
    const response = await fetch(`${url}/v1/prefixes${path}`, {
      method,
      headers: { authorization: `Bearer ${credential}`, ...headers },
      body: body && JSON.stringify({ model: "m", ...body }),
    });
    return { code: response.status, ...(await response.json()) };
  }
  return {
    put: (name, body, headers?) => call("PUT", `/${name}`, body, headers),
    get: (name) => call("GET", `/${name}`),
    delete: (name) => call("DELETE", `/${name}`),
    list: async () => (await call("GET", "")).data,
  };
}

/** What an end user who has never been seen hits, with a message that opens with `text`. */
export async function newcomersHit(gateway, holder, text, fields = {}) {
  const messages = say(`${text}${freshText(20)}`);
  return (await gateway.chat(holder, messages, { user: freshText(12), ...fields })).cached;
}
