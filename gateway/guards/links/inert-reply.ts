import type { EventStream, OutputEvent } from "../../core/events.ts";
import { type ChatInput, type Message, type TextInput, textOf } from "../../core/request.ts";
import { InertJson } from "./inert-json.ts";
import { type InertStream, InertText } from "./inert-text.ts";
import type { LinkRules } from "./inert-words.ts";

export interface LinkCheck {
  readonly rules: LinkRules;
  readonly input: ChatInput | TextInput;
  /** A reader's call is only its answer, and passes no release check. */
  readonly isReader: boolean;
  /** The reply is to leave as it is. */
  readonly isObserved: boolean;
}

/** A window that shows a reply fetches its images, and a link is a click away from the same. */
export class InertReply {
  readonly #check: LinkCheck;
  /** Nothing parts one generation's reasoning from the next one's. */
  readonly #reasoning: InertText;
  readonly #streams = new Set<InertStream>();

  constructor(check: LinkCheck) {
    this.#check = check;
    this.#reasoning = new InertText(check.rules);
  }

  /** How many words have been changed, or would have been. */
  get count(): { readonly inert?: number; readonly observed?: number } | undefined {
    const count = [...this.#streams].reduce((sum, { changeCount }) => sum + changeCount, 0);
    if (count === 0) return undefined;
    return this.#check.isObserved ? { observed: count } : { inert: count };
  }

  /** For each of the reply's generations in turn. */
  async *events(events: EventStream): EventStream {
    const { isReader, isObserved } = this.#check;
    const streams = this.#newStreams();
    let open: OutputEvent["kind"] | undefined;
    for await (const event of events) {
      if (open !== undefined && open !== "toolCall" && open !== event.kind) {
        const text = streams[open].flush();
        if (text !== "" && !isObserved) yield { kind: open, text };
      }
      open = event.kind === "finish" ? undefined : event.kind;
      if (event.kind === "finish" || (event.kind === "toolCall" && !isReader)) {
        yield event;
        continue;
      }
      const stream = streams[event.kind];
      // A reader's answer comes whole.
      const text = stream.push(event.text) + (isReader ? stream.flush() : "");
      if (isObserved) yield event;
      else if (text !== "" || event.promptTokens !== undefined) yield withText(event, text);
    }
  }

  #newStreams(): Record<OutputEvent["kind"], InertStream> {
    const { rules, input, isReader } = this.#check;
    const answerSchema = isReader && input.kind === "chat" && input.tools[0]?.parameters;
    const streams = {
      text: textStreamFor(input, rules),
      reasoning: this.#reasoning,
      refusal: new InertText(rules),
      toolCall: new InertJson(rules, answerSchema),
    };
    for (const stream of Object.values(streams)) this.#streams.add(stream);
    return streams;
  }
}

/** Without its tokens, which would spell out what was there before. */
function withText(event: OutputEvent, text: string): OutputEvent {
  const { kind, promptTokens } = event;
  return kind === "toolCall" ? { ...event, text } : { kind, text, promptTokens };
}

function textStreamFor(input: ChatInput | TextInput, rules: LinkRules): InertStream {
  if (input.kind === "text") return new InertText(rules, input.text);
  const { messages, continuesLast, responseFormat: format } = input;
  if (continuesLast) return new InertText(rules, textOf(messages.at(-1) as Message));
  if (format === undefined) return new InertText(rules);
  return new InertJson(rules, format.kind === "schema" && format.schema);
}
