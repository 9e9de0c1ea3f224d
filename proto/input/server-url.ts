export const SERVER_URL_FORMS = "an http:// or https:// URL with no password, query or fragment";

/** The root of an OpenAI-style server, however its URL was written: no `/v1`, no final slash. */
export function serverRootOf(text: string): string | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url === undefined || !/^https?:$/.test(url.protocol)) return undefined;
  if (url.username || url.password || url.search || url.hash) return undefined;
  const path = url.pathname.replace(/\/+$/, "").replace(/\/v1(\/chat\/completions)?$/, "");
  return url.origin + path;
}
