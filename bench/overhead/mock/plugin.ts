import { randomUUID } from "node:crypto";

const STATUS = {
  protocol: 1,
  instanceId: randomUUID(),
  blockTokens: 16,
  keptTokens: 10_000_000,
  usedTokens: 0,
  hasExternalTier: false,
  fencesText: true,
};

/** What a gateway tells the plugin of one request. */
export interface Terms {
  readonly partition?: string;
  readonly owner?: { readonly purgeTags: readonly string[] };
  readonly warmup?: { readonly opening: string };
}

/** As much of our plugin as a gateway needs to verify it, and to pin public prompts. */
export class MockPlugin {
  readonly #pins = new Map<string, { readonly partition?: string; readonly tokens: number[] }>();

  pin({ warmup, partition }: Terms, tokens: number[]): void {
    if (warmup) this.#pins.set(warmup.opening, { partition, tokens });
  }

  readableWith({ partition }: Terms): number[][] {
    return [...this.#pins.values()]
      .filter((pin) => pin.partition === partition)
      .map(({ tokens }) => tokens);
  }

  /** `purge` drops what is cached under those tags, and says how much that was. */
  answer(action: string, purge: () => number): object | undefined {
    const pinned = Array.from(this.#pins, ([id, { tokens }]) => [id, tokens.length] as const);
    switch (action) {
      case "status":
        return { ...STATUS, publicTokens: pinned.reduce((sum, [, length]) => sum + length, 0) };
      case "openings":
        return { pinnedTokens: Object.fromEntries(pinned) };
      case "reserves":
        return {};
      case "purge":
        return { freedBlocks: purge() };
      default:
        return undefined;
    }
  }
}
