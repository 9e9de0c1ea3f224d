import { say, under } from "../gateway.ts";

/** Every caller's text opens with this, so any two of one shape in one domain share a prefix. */
export const OPENING = "Request number ";
export const PUBLIC_TEXT = "You answer questions about trains, briefly.";

const GO_ON = "Go on.";

/** Where a chat request has its private text. */
const SHAPES = {
  plain: say,
  public: (text) => under(PUBLIC_TEXT, text),
  "private system": (text) => under(text, GO_ON),
  "late system": (content) => [
    ...under(PUBLIC_TEXT, GO_ON),
    { role: "assistant", content: "Yes." },
    { role: "system", content },
    ...say(GO_ON),
  ],
};

export const promptOf = ({ id, fillerBytes }) => `${OPENING}${id} ${"x".repeat(fillerBytes)}`;

export const messagesOf = (request) => SHAPES[request.shape](promptOf(request));

export function inputsOf(request) {
  const text = promptOf(request);
  return request.shape === "first input" ? [text, GO_ON] : [GO_ON, text];
}

/** The id of the request whose private text is in `text`, if any is. */
export function requestIdIn(text) {
  const at = text.indexOf(OPENING);
  return at < 0 ? undefined : Number.parseInt(text.slice(at + OPENING.length), 10);
}

/** The reply that a server writes for a request. */
export function tokensOf({ id, tokenCount }) {
  return Array.from({ length: tokenCount }, (_, index) => `${id}.${index} `);
}

/** Like some real templates, it moves later system messages to the front, ahead of any marker. */
export function chatTemplate({ messages }) {
  let [front, turns] = ["", ""];
  for (const [index, { role, content }] of messages.entries()) {
    const text = typeof content === "string" ? content : content.map((part) => part.text).join("");
    if (role === "system" && index > 0) front += `${text}\n`;
    else turns += `<${role}>${text}\n`;
  }
  return `${front}${turns}<assistant>`;
}
