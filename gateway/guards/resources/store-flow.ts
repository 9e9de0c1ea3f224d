import type { ToolRule } from "../../../proto/config/tools.ts";
import type { ToolCall } from "../../core/request.ts";
import type { Caller, ToolRules } from "../../identity/caller.ts";
import type { ProposedCall } from "../labels/call-verdict.ts";
import type { Passage } from "../labels/history.ts";
import { join, type Label } from "../labels/label.ts";
import { assignsAnyLabels } from "../labels/rule-lookup.ts";
import type { SessionName } from "../sessions/session-name.ts";
import { type KnownCallers, worstStoreLabel } from "../sessions/worst-label.ts";
import type { OpenReads } from "./open-reads.ts";
import { type Access, accessOf, type Place, storeRulesOf, usesStores } from "./places.ts";
import { readerOf } from "./store-record.ts";
import type { StoreOwner, WrittenLabels } from "./written-labels.ts";

export interface StoreParts {
  readonly writtenLabels: WrittenLabels;
  readonly openReads: OpenReads;
}

/** What one call does to memories and files. */
export interface CallAccess {
  readonly isRead: boolean;
  readonly isWrite: boolean;
  /** The label of all that has so far been written where it reads. */
  read(): Promise<Label>;
  /** The call may go ahead only once this has resolved. */
  write(label: Label): Promise<void>;
  /** As `read`, once the call has run. It may have copied what it read to where it writes. */
  settle(): Promise<Label>;
  /** For a call that a runtime will run, at a time that the gateway cannot know. */
  open(session: SessionName, callId: string): Promise<void>;
}

type Reader = (place: Place) => Label[];

/** Carries labels into and out of memories and files, for one request. */
export class StoreFlow {
  readonly #parts: StoreParts;
  readonly #owner: StoreOwner;
  readonly #labelling: ToolRules;
  readonly #userRules: ToolRules;
  readonly #rulesByTool = new Map<string, ToolRule[]>();
  readonly #shownIds = new Set<string>();

  /** Nothing unless some policy of the caller's user has `reads` or `writes`. */
  static for(caller: Caller, keyring: KnownCallers, parts: StoreParts): StoreFlow | undefined {
    const userRules = keyring.userRules.of(caller);
    const labelling = [caller.tools, userRules].find(assignsAnyLabels);
    if (!userRules || !labelling || ![labelling, userRules].some(usesStores)) return undefined;
    const { tenant } = caller.identity;
    const worstLabel = (): Label => worstStoreLabel(caller, keyring);
    return new StoreFlow(parts, { tenant, worstLabel }, labelling, userRules);
  }

  private constructor(
    parts: StoreParts,
    owner: StoreOwner,
    labelling: ToolRules,
    userRules: ToolRules,
  ) {
    this.#parts = parts;
    this.#owner = owner;
    this.#labelling = labelling;
    this.#userRules = userRules;
  }

  /** Nothing for a call that touches no store. */
  accessOf({ name, arguments: text }: ProposedCall): CallAccess | undefined {
    const rules = this.#rulesFor(name);
    if (rules.length === 0) return undefined;
    const access = accessOf(rules, text);
    const { reads, writes } = access;
    return {
      isRead: reads.length > 0,
      isWrite: writes.length > 0,
      read: () => this.#read(reads),
      write: (label) => this.#write(writes, label),
      settle: () => this.#settle(access),
      open: async (session, callId) => {
        if (reads.length === 0) return;
        await this.#parts.openReads.add(
          session,
          this.#stores,
          { ...access, callId },
          this.#shownIds,
        );
      },
    };
  }

  /** Settles the session's open reads, and resolves with what they may have brought it. */
  async settleOpen(session: SessionName): Promise<Label> {
    const open = await this.#parts.openReads.of(session, this.#stores);
    const readOnly = open.filter(({ writes }) => writes.length === 0);
    const labels = [await this.#read(readOnly.flatMap(({ reads }) => reads))];
    for (const each of open) if (each.writes.length > 0) labels.push(await this.#settle(each));
    return join(...labels);
  }

  /** A fork may be shown the result of any read that its parent has open. */
  async handOnOpen(parent: SessionName, child: SessionName): Promise<void> {
    const { openReads } = this.#parts;
    for (const read of await openReads.of(parent, this.#stores)) {
      await openReads.add(child, this.#stores, read, this.#shownIds);
    }
  }

  /** No history says when a read ran, so each result takes all that has been written there by now. */
  async relabel(results: readonly Passage[], nameOf: (name: string) => string): Promise<Passage[]> {
    const readsOf = ({ id, name, arguments: text }: ToolCall): Place[] => {
      this.#shownIds.add(id);
      const rules = this.#rulesFor(nameOf(name)).filter(({ reads }) => reads);
      return accessOf(rules, text).reads;
    };
    const places = results.map(({ calls }) => calls.flatMap(readsOf));
    const reader = await this.#readerFor(places.flat());
    const joinOnce = memoizedJoin();
    return results.map((result, index) => {
      const written = places[index]?.flatMap(reader) ?? [];
      return written.length > 0
        ? { ...result, label: joinOnce([result.label, ...written]) }
        : result;
    });
  }

  async #read(places: readonly Place[]): Promise<Label> {
    return join(...new Set(places.flatMap(await this.#readerFor(places))));
  }

  async #write(places: readonly Place[], label: Label): Promise<void> {
    for (const place of places) await this.#parts.writtenLabels.add(this.#owner, place, label);
  }

  async #settle({ reads, writes }: Access): Promise<Label> {
    const label = await this.#read(reads);
    await this.#write(writes, label);
    return label;
  }

  #rulesFor(name: string): ToolRule[] {
    const rules = this.#rulesByTool.get(name) ?? storeRulesOf(this.#labelling, name);
    this.#rulesByTool.set(name, rules);
    return rules;
  }

  get #stores(): string[] {
    const rules = [...this.#labelling.policies, ...this.#userRules.policies].flatMap(
      ({ tools = {} }) => Object.values(tools),
    );
    return [...new Set(rules.flatMap(({ reads }) => reads?.store ?? []))];
  }

  /** Each store's record is loaded once, however many places lie in it. */
  async #readerFor(places: readonly Place[]): Promise<Reader> {
    const readers = new Map<string, Reader>();
    for (const store of new Set(places.map((place) => place.store))) {
      const record = await this.#parts.writtenLabels.read(this.#owner, store);
      if (record) readers.set(store, readerOf(record));
    }
    return (place) => readers.get(place.store)?.(place) ?? [];
  }
}

/** A long history joins the same few labels again and again. */
function memoizedJoin(): (labels: readonly Label[]) => Label {
  const numbers = new Map<Label, number>();
  const joined = new Map<string, Label>();
  return (labels) => {
    for (const label of labels) if (!numbers.has(label)) numbers.set(label, numbers.size);
    const key = labels.map((label) => numbers.get(label)).join();
    const label = joined.get(key) ?? join(...labels);
    joined.set(key, label);
    return label;
  };
}
