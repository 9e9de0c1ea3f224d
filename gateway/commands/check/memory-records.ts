import { LRUCache } from "lru-cache";
import type { Reading } from "../../state/envelope.ts";
import type { Group, RecordStore, RecordWrite } from "../../state/records/record-store.ts";

const MAX_CHARACTERS = 32 * 1024 * 1024;
const NOTHING: Reading = { head: "0", stamp: "memory", text: undefined };

/** Holds what a log's requests leave for later ones, such as sessions' labels. They come one at a time. */
export class MemoryRecords implements RecordStore {
  readonly #texts = new LRUCache<string, string>({
    maxSize: MAX_CHARACTERS,
    sizeCalculation: (text, key) => text.length + key.length,
  });

  async get(group: Group, id: string): Promise<Reading> {
    return { ...NOTHING, text: this.#texts.get(keyOf(group, id)) };
  }

  async put(group: Group, id: string, { textFor }: RecordWrite): Promise<"written"> {
    this.#texts.set(keyOf(group, id), textFor(NOTHING.stamp));
    return "written";
  }

  async ids(group: Group): Promise<string[]> {
    const start = keyOf(group, "");
    const keys = [...this.#texts.keys()].filter((key) => key.startsWith(start));
    return keys.map((key) => key.slice(start.length));
  }

  async remove(group: Group, id: string): Promise<void> {
    this.#texts.delete(keyOf(group, id));
  }
}

function keyOf({ kind, owner }: Group, id: string): string {
  return `${kind}/${owner}/${id}`;
}
