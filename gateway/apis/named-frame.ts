export interface TypedEvent {
  readonly type: string;
  readonly [field: string]: unknown;
}

/**
 * A server-sent event that is named after its `type`. Some clients read one and some the other.
 * `moreFields` are in JSON already, each after its comma.
 */
export function namedFrame(event: TypedEvent, moreFields = ""): string {
  return `event: ${event.type}\ndata: ${JSON.stringify(event).slice(0, -1)}${moreFields}}\n\n`;
}
