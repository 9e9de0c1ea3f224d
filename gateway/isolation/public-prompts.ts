import { derive } from "../../kvcache/derive.ts";
import type { Config, PublicPromptConfig } from "../../proto/config/config.ts";
import type { ReasoningEffort } from "../../proto/config/reasoning-efforts.ts";
import { type ChatInput, systemStartOf, type TextInput, type Tool } from "../core/request.ts";
import { PrefixIndex } from "./prefix-index.ts";
import { operatorPrefixesOf, spellingsOf } from "./prefixes/operator-prefixes.ts";
import { type Audience, operatorAudience, type Prefix } from "./prefixes/prefix.ts";
import { MAX_COMPARED_LENGTH, type Resemblance, ResemblanceIndex } from "./resemblance.ts";

/** A registration outlives a slow round of renewals, and lapses once no gateway wants it. */
export const REGISTRATION_GRACE_MS = 600_000;

/** One spelling of a registered prompt, for one audience. */
export interface PublicPrompt {
  readonly name: string;
  readonly text: string;
  /** Set where only this tenant's users share it. */
  readonly tenant?: string;
  /** The lists of tool definitions that were registered with this text. */
  readonly toolSets: readonly (readonly Tool[])[];
  /** For each of those lists, the entry that registered it. */
  readonly toolSetNames: readonly string[];
  /** Besides none at all, the reasoning efforts that it is shared for. */
  readonly efforts: readonly ReasoningEffort[];
  /** Where the rest of a system message that starts with it is sent. */
  readonly privateTail: "system" | "user";
  /** The lists of passages that were registered with this text, which go in front of that rest. */
  readonly passageLists: readonly (readonly string[])[];
  /** Who may read it. Engines keep its blocks in this audience's partition. */
  readonly audience: Audience;
  /** Names this spelling for this audience. */
  readonly partition: string;
}

/** The operator's registered prompts. Nothing else ever becomes public. */
export class PublicPrompts {
  readonly all: readonly PublicPrompt[];
  /** What is registered beyond a system text. */
  readonly prefixes: readonly Prefix[];
  /** An index for each audience, so that a match takes no longer for another tenant's prompts. */
  readonly #indexes = new Map<string | undefined, PrefixIndex<PublicPrompt>>();
  readonly #resemblances = new Map<string | undefined, ResemblanceIndex<PublicPrompt>>();
  readonly #longestLengths = new Map<string | undefined, number>();
  readonly #audiences = new Map<string | undefined, Audience>();

  /** `adapters` are the engines' names for the LoRA adapters that share public prompts. */
  constructor(
    secret: string,
    configs: readonly PublicPromptConfig[],
    adapters: readonly string[] = [],
  ) {
    const byAudience = new Map<string | undefined, Map<string, PublicPrompt>>();
    for (const prompt of configs.flatMap((config) => expand(secret, config))) {
      const prompts = byAudience.get(prompt.tenant) ?? new Map<string, PublicPrompt>();
      const earlier = prompts.get(prompt.text);
      const toolSets = [...(earlier?.toolSets ?? []), ...prompt.toolSets];
      const toolSetNames = [...(earlier?.toolSetNames ?? []), ...prompt.toolSetNames];
      const efforts = [...(earlier?.efforts ?? []), ...prompt.efforts];
      const privateTail = earlier?.privateTail === "user" ? "user" : prompt.privateTail;
      prompts.set(prompt.text, {
        ...(earlier ?? prompt),
        toolSets,
        toolSetNames,
        efforts,
        privateTail,
        passageLists: [...(earlier?.passageLists ?? []), ...prompt.passageLists],
      });
      byAudience.set(prompt.tenant, prompts);
    }
    this.all = [...byAudience.values()].flatMap((prompts) => [...prompts.values()]);
    for (const [tenant, prompts] of byAudience) {
      this.#indexes.set(tenant, new PrefixIndex(prompts));
      this.#resemblances.set(tenant, new ResemblanceIndex(prompts.values()));
      const longest = [...prompts.keys()].reduce((most, { length }) => Math.max(most, length), 0);
      this.#longestLengths.set(tenant, longest);
    }
    this.prefixes = configs.flatMap((config) => operatorPrefixesOf(secret, config, adapters));
    for (const { audience } of [...this.all, ...this.prefixes])
      this.#audiences.set(audience.tenant, audience);
  }

  /** The operator's audiences that this tenant is in and that have registered text, widest first. */
  audiencesOf(tenant: string): Audience[] {
    const audiences = [this.#audiences.get(undefined), this.#audiences.get(tenant)];
    return audiences.filter((each) => each !== undefined);
  }

  /** All that `match` and `closestTo` need of a system text. Nothing if this tenant has no prompts. */
  comparedTextOf(tenant: string, input: ChatInput | TextInput): string | undefined {
    const lengths = this.#longestLengths;
    const longest = Math.max(lengths.get(undefined) ?? -1, lengths.get(tenant) ?? -1);
    return longest < 0 ? undefined : systemStartOf(input, Math.max(longest, MAX_COMPARED_LENGTH));
  }

  /** The longest registered text that `systemText` starts with, among those this tenant may share. */
  match(tenant: string, systemText: string | undefined): PublicPrompt | undefined {
    if (systemText === undefined) return undefined;
    const common = this.#indexes.get(undefined)?.longestPrefixOf(systemText);
    const own = this.#indexes.get(tenant)?.longestPrefixOf(systemText);
    return own !== undefined && own.text.length > (common?.text.length ?? 0) ? own : common;
  }

  /** For a text that matches none, the one that it is most like among those this tenant may share. */
  closestTo(tenant: string, systemText: string | undefined): Resemblance<PublicPrompt> | undefined {
    if (systemText === undefined) return undefined;
    const common = this.#resemblances.get(undefined)?.closestTo(systemText);
    const own = this.#resemblances.get(tenant)?.closestTo(systemText);
    return own !== undefined && own.commonLength > (common?.commonLength ?? -1) ? own : common;
  }
}

export function publicPromptsOf(secret: string, config: Config): PublicPrompts {
  const sharing = Object.entries(config.adapters).filter(([, entry]) => entry.sharesPrompts);
  const adapters = new Set(sharing.map(([name, entry]) => entry.upstreamModel ?? name));
  return new PublicPrompts(secret, config.publicPrompts, [...adapters]);
}

export function hasPrivateEnd(systemText: string | undefined, prompt: PublicPrompt): boolean {
  return systemText?.trimEnd() !== prompt.text;
}

/** An agent's tools are tens of kilobytes, and each list is compared several times. */
const textsOfTools = new WeakMap<readonly Tool[], string>();

export function textOfTools(tools: readonly Tool[]): string {
  const text = textsOfTools.get(tools) ?? JSON.stringify(tools);
  textsOfTools.set(tools, text);
  return text;
}

/** Which of a prompt's registered lists these tools are, if any. */
export function toolSetIndexOf(prompt: PublicPrompt, tools: readonly Tool[]): number | undefined {
  if (tools.length === 0 || prompt.toolSets.length === 0) return undefined;
  const index = prompt.toolSets.findIndex((set) => textOfTools(set) === textOfTools(tools));
  return index < 0 ? undefined : index;
}

function expand(
  secret: string,
  {
    name,
    text,
    tenants,
    tools,
    passages,
    efforts = [],
    privateTail = "system",
  }: PublicPromptConfig,
): PublicPrompt[] {
  return (tenants ?? [undefined]).flatMap((tenant) =>
    spellingsOf(text).map((spelling) => ({
      name,
      text: spelling,
      tenant,
      toolSets: tools?.length ? [tools.map((tool) => tool.function)] : [],
      toolSetNames: tools?.length ? [name] : [],
      efforts,
      privateTail,
      passageLists: passages ? [passages] : [],
      audience: operatorAudience(secret, tenant),
      partition: derive(secret, "public partition", [tenant, spelling]),
    })),
  );
}
