import { say } from "../gateway.ts";

const MAX_OUTPUT_TOKENS = 8;

/** How a client asks in each API, and finds the text and the mark of a finished stream. */
const APIS = {
  "/v1/chat/completions": {
    fields: (prompt) => ({ messages: say(prompt), max_tokens: MAX_OUTPUT_TOKENS }),
    wholeText: (body) => body.choices[0].message.content,
    deltaText: (event) => event.choices?.[0]?.delta.content,
    isLast: (event) => event === "[DONE]",
  },
  "/v1/completions": {
    fields: (prompt) => ({ prompt, max_tokens: MAX_OUTPUT_TOKENS }),
    wholeText: (body) => body.choices[0].text,
    deltaText: (event) => event.choices?.[0]?.text,
    isLast: (event) => event === "[DONE]",
  },
  "/v1/responses": {
    fields: (prompt) => ({ input: prompt }),
    wholeText: (body) => body.output[0].content[0].text,
    deltaText: (event) => (event.type === "response.output_text.delta" ? event.delta : ""),
    isLast: (event) => event.type === "response.completed",
  },
  "/v1/messages": {
    fields: (prompt) => ({ messages: say(prompt), max_tokens: MAX_OUTPUT_TOKENS }),
    wholeText: (body) => body.content[0].text,
    deltaText: (event) => event.delta?.text,
    isLast: (event) => event.type === "message_stop",
  },
};

export const API_PATHS = Object.keys(APIS);

export function bodyOf({ path, model, isStreamed }, prompt) {
  return { model, stream: isStreamed, ...APIS[path].fields(prompt) };
}

/** What a client makes of a reply: its text, and whether it ends in `success`, `error` or `silence`. */
export function readReply(path, { status, isStream, received }) {
  const api = APIS[path];
  if (!isStream) {
    const body = JSON.parse(received);
    if (status === 200) return { text: api.wholeText(body), ending: "success" };
    return { text: "", ending: body.error?.message ? "error" : "silence" };
  }
  const events = Array.from(received.matchAll(/^data: (.*)$/gm), ([, data]) =>
    data === "[DONE]" ? data : JSON.parse(data),
  );
  const text = events.map((event) => api.deltaText(event) ?? "").join("");
  const last = events.at(-1) ?? {};
  const hasFailed = last.error || last.response?.error;
  return { text, ending: hasFailed ? "error" : api.isLast(last) ? "success" : "silence" };
}
