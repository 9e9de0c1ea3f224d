import type { GenerationEvent } from "../../core/events.ts";
import { type Block, BlockSequencer } from "../block-sequencer.ts";
import { freshId } from "../ids.ts";
import type { ClientTools } from "../tool-catalog.ts";
import { callItemOf } from "./call-items.ts";
import { type OutputItem, TEXT_ITEMS } from "./output-items.ts";
import { itemIdOf } from "./references.ts";

export interface NamedItem extends OutputItem {
  readonly id: string;
}

/** One reply's ids and items, which its renderer and its stored copy must agree on. */
export class Transcript {
  readonly responseId = freshId("resp_");
  readonly outputId = freshId("");
  /** What the reply says in `store`. */
  isStored = false;
  readonly #clientTools: ClientTools;
  readonly #items: NamedItem[] = [];
  readonly #sequencer = new BlockSequencer();
  readonly #blocks: Block[] = [];

  constructor(clientTools: ClientTools) {
    this.#clientTools = clientTools;
  }

  itemAt(index: number, block: Block): NamedItem {
    if (this.#items[index] === undefined) {
      const { kind } = block;
      const item = kind === "toolCall" ? callItemOf(block, this.#clientTools) : TEXT_ITEMS[kind]();
      this.#items[index] = { ...item, id: itemIdOf(item.idPrefix, this.outputId, index) };
    }
    return this.#items[index];
  }

  add(event: GenerationEvent): void {
    for (const { block, index } of this.#sequencer.push(event)) this.#blocks[index] = block;
  }

  /** The items of the events that were added, as far as they have come. */
  get output(): object[] {
    return this.#blocks.map((block, index) => {
      const item = this.itemAt(index, block);
      return { id: item.id, ...item.fields(block.text) };
    });
  }
}
