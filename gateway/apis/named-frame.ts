export interface TypedEvent {
  readonly type: string;
  readonly [field: string]: unknown;
}

/** A server-sent event that is named after its `type`. Some clients read one and some the other. */
export function namedFrame(event: TypedEvent): string {
  return `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;
}
