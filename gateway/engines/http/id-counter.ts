const [OPENING, COMMA, CLOSING] = [0x5b, 0x2c, 0x5d];

/** Counts the token ids in a reply's first list as it streams past, without keeping or parsing them. */
export class IdCounter {
  count = 0;
  #state: "before" | "inside" | "after" = "before";

  readonly read = (chunk: Buffer): void => {
    if (this.#state === "after") return;
    let at = 0;
    if (this.#state === "before") {
      at = chunk.indexOf(OPENING);
      if (at < 0) return;
      this.#state = "inside";
      this.count = 1;
    }
    const closingAt = chunk.indexOf(CLOSING, at);
    const end = closingAt < 0 ? chunk.length : closingAt;
    let commas = 0;
    for (; at < end; at++) commas += Number(chunk[at] === COMMA);
    this.count += commas;
    if (closingAt >= 0) this.#state = "after";
  };
}
