import { inputsOf, messagesOf, promptOf, tokensOf } from "./prompts.ts";

const MAX_OUTPUT_TOKENS = 8;
const CHAT_SHAPES = ["plain", "public", "private system"];

export const EMBEDDINGS_PATH = "/v1/embeddings";

/** How a client asks in each API, and finds the text and the mark of a finished stream. */
const APIS = {
  "/v1/chat/completions": {
    shapes: [...CHAT_SHAPES, "late system"],
    fields: (request) => ({ messages: messagesOf(request), max_tokens: MAX_OUTPUT_TOKENS }),
    wholeText: (body) => body.choices[0].message.content,
    deltaText: (event) => event.choices?.[0]?.delta.content,
    isLast: (event) => event === "[DONE]",
  },
  "/v1/completions": {
    shapes: ["text"],
    fields: (request) => ({ prompt: promptOf(request), max_tokens: MAX_OUTPUT_TOKENS }),
    wholeText: (body) => body.choices[0].text,
    deltaText: (event) => event.choices?.[0]?.text,
    isLast: (event) => event === "[DONE]",
  },
  "/v1/responses": {
    shapes: CHAT_SHAPES,
    fields: (request) => ({ input: messagesOf(request) }),
    wholeText: (body) => body.output[0].content[0].text,
    deltaText: (event) => (event.type === "response.output_text.delta" ? event.delta : ""),
    isLast: (event) => event.type === "response.completed",
  },
  "/v1/messages": {
    shapes: CHAT_SHAPES,
    fields(request) {
      const messages = messagesOf(request);
      const system = messages[0].role === "system" ? messages.shift().content : undefined;
      return { system, messages, max_tokens: MAX_OUTPUT_TOKENS };
    },
    wholeText: (body) => body.content[0].text,
    deltaText: (event) => event.delta?.text,
    isLast: (event) => event.type === "message_stop",
  },
  [EMBEDDINGS_PATH]: {
    shapes: ["first input", "later input"],
    fields: (request) => ({ input: inputsOf(request) }),
    // The server puts in each vector what it would otherwise have written.
    wholeText({ data: [{ embedding }] }) {
      const [id, tokenCount] = embedding;
      return tokensOf({ id, tokenCount }).join("");
    },
  },
};

export const GENERATION_PATHS = Object.keys(APIS).filter((path) => path !== EMBEDDINGS_PATH);

export const shapesOf = (path) => APIS[path].shapes;

export function bodyOf(request) {
  const { path, model, isStreamed } = request;
  return { model, ...(isStreamed && { stream: true }), ...APIS[path].fields(request) };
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
