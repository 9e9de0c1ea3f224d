import { derive } from "../../../kvcache/derive.ts";
import type { DomainSpec } from "../../../kvcache/domain.ts";
import type { ChatInput, TextInput } from "../../core/request.ts";

/** Everyone who may read a set of prefixes. Engines keep each audience's blocks in a partition of its own. */
export interface Audience {
  /** A keyed hash, which names its partition. A purge gives an application's audience a new one. */
  readonly id: string;
  readonly kind: "everyone" | "tenant" | "key";
  readonly tenant?: string;
}

/** An application that registered a prefix. Its text is trusted by its audience, and by nobody else. */
export interface Registrant {
  /** Whose accounts pay for the prefix's room, and what a purge finds it by. It names no end user. */
  readonly spec: DomainSpec;
  /** The name under which the gateway offers the model. */
  readonly model: string;
}

/** The start of a prompt, which its audience computes once. Its last message may be the start of a longer one. */
export interface Prefix {
  /** A keyed hash of its audience and its content, so it is the same on every gateway. */
  readonly id: string;
  /** An application chose it, so it is kept out of logs and metrics as that caller's text is. */
  readonly name: string;
  readonly input: ChatInput | TextInput;
  readonly audience: Audience;
  /** The other audiences that all of its readers are in, widest first. It may reuse their blocks. */
  readonly within: readonly Audience[];
  /** The engine's name for the LoRA adapter that computes it. */
  readonly adapter?: string;
  /** Absent on the operator's, which are for every model and are charged to no tenant. */
  readonly registrant?: Registrant;
}

/** Those who may read what the operator registered for one tenant, or with none, for all. */
export function operatorAudience(secret: string, tenant?: string): Audience {
  const id = derive(secret, "public partition", ["operator", tenant]);
  return tenant === undefined ? { id, kind: "everyone" } : { id, kind: "tenant", tenant };
}
