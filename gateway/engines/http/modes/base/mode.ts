import type { DomainId } from "../../../../../kvcache/domain.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { GatewayError } from "../../../../core/errors.ts";
import type { InferenceRequest } from "../../../../core/request.ts";
import type { GrammarKind } from "../../../../isolation/grammars.ts";
import type { Job } from "../../../../isolation/job.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import type { Mechanism } from "../../../../isolation/server-history.ts";
import type { Assessment, Claim, ReplicaAssessment } from "../../../assessment.ts";
import type { ReplicaContext } from "../../../context.ts";
import type { Replica, Standing } from "../../../replica.ts";
import type { Adapter } from "../../wire/generation/adapter.ts";
import type { Contents, Sealed } from "../../wire/request/sealed.ts";
import type { Verdict } from "../probes/cache-probe.ts";
import type { Evidence } from "./evidence.ts";
import type { OwnTraffic } from "./own-traffic.ts";
import type { SharedChecks } from "./shared-checks.ts";
import type { Probed } from "./trust.ts";

export type Input = InferenceRequest["input"];

/**
 * One way to keep domains apart on an engine. A replica has a list of them. A request goes to the
 * first that takes it, and each may rest on those after it, so they are verified from the last.
 */
export interface IsolationMode
  extends Partial<
    Pick<
      Replica & Standing,
      "purge" | "pluginUse" | "vectorLength" | "marksPrompts" | "prefixHolder"
    >
  > {
  readonly name: string;

  /** Comes before any mode is prepared, and before the server's settings are read. */
  discover?(signal: AbortSignal): Promise<void>;
  /** Follows the learning of the chat template. */
  prepare?(signal: AbortSignal): Promise<void>;
  readonly probes: readonly Probe[];
  /** Follows its probes. False if it is worth trying again soon. */
  conclude?(signal: AbortSignal): Promise<boolean>;
  /** False if it is worth trying again soon. */
  warm?(signal: AbortSignal): Promise<boolean>;
  /** Its next warm-up should not wait for its turn. */
  readonly needsWarmup?: boolean;
  /** Asked at each health check. True if the engine has lost what this mode gave it. */
  isLost?(signal: AbortSignal): Promise<boolean>;
  /** Follows a reload. True if it needs to be prepared again. */
  update?(): boolean;
  /** For an engine that has been down or replaced. */
  forget?(): void;
  /** It is prepared only from a known chat template, and again when that or a date in it changes. */
  readonly watchesTemplate?: boolean;
  /** It closes the engine's caches of grammars and words itself. */
  readonly fencesText?: boolean;
  /** Something that it has read from the engine, and that differs each time the engine starts. */
  readonly startMark?: string;

  /** Whether it has been shown to keep such private text apart. No request is sent until one has. */
  isProvenFor?(input: Input): boolean;
  /** For a request that it could never isolate, whatever the state of the replica. */
  shapeRefusalOf?(input: Input): GatewayError | undefined;
  /** For a job that the replica would otherwise take. */
  refusalOf?(job: Job): GatewayError | undefined;
  /** It refuses every job. */
  readonly isClosed?: boolean;
  /** A mode that need not ask the engine answers with no promise, which spares the request a wait. */
  seal(request: Unsealed, signal: Signal, setback?: Setback): Sealing | Promise<Sealing>;

  /** From what is known already. An earlier mode's word on a promise replaces a later one's. */
  assess?(): Assessments;
  /** For `doctor`, which may send requests to find out. Undefined leaves it to the next mode. */
  measureSharing?(
    seal: Seal,
    isIsolated: boolean,
    signal: AbortSignal,
  ): Promise<SharingReport | undefined>;
}

/** What every mode of one replica works with. */
export interface ModeParts {
  readonly adapter: Adapter;
  readonly evidence: Evidence;
  readonly gate: SharingGate;
  readonly traffic: OwnTraffic;
  readonly checks: SharedChecks;
  /** Replaced by each reload. */
  readonly context: ReplicaContext;
  /** Aborts when what is being found may be about an engine that is gone. */
  readonly signal: AbortSignal;
  /** Records its verdict. */
  runProbe(probe: Probe, signal: AbortSignal): Promise<unknown>;
}

/** Says which requests the engine's other caches allow in a namespace that several domains use. */
export interface SharingGate {
  needsOwnSalt(request: Pick<InferenceRequest, "input" | "extraFields">): boolean;
  /** Waits for the probes that a prefix's tools need, and rejects unless it may be warmed. */
  clearPrefix(input: Input, signal: Signal): Promise<void>;
}

export interface Probe extends Probed {
  /** It first runs when a caller's request needs its verdict. */
  readonly isOnDemand?: boolean;
  /** Many servers lack its route, so its failure alone does not hurry the next round. */
  readonly isOptional?: boolean;
  isWanted?(): boolean;
  /** What its verdict depends on, besides the server, its template and the public prompts. */
  variant?(): unknown;
  /** `standing` is its last verdict, if nothing has changed since. Rejects if a request fails. */
  run(seal: Seal, signal: AbortSignal, standing?: Verdict): Promise<Verdict>;
}

export interface Unsealed extends Pick<InferenceRequest, "input" | "extraFields" | "adapter"> {
  /** Its salts and markers are derived from this. */
  readonly secret: string;
  readonly domain: DomainId;
  readonly publicPrompt?: PublicPrompt;
  /** Present on a caller's request. */
  readonly job?: Job;
  /** Present on a probe's request. */
  readonly probe?: Mechanism | GrammarKind;
}

/** Why a mode that suited a request could not take it. */
export type Setback = "busy" | "failedProof";

/** Anything but contents passes the request to the next mode. */
export type Sealing = Contents | Setback | undefined;

/** Seals a request with a replica's whole list of modes. */
export type Seal = (request: Unsealed, signal: Signal) => Promise<Sealed>;

export type Assessments = Partial<Record<"P1" | "P2" | "P3", Assessment>>;

export interface SharingReport extends Pick<ReplicaAssessment, "shapes" | "shares" | "findings"> {
  /** On promise P2. Absent where the config lets no prompt be shared. */
  readonly claim?: Claim;
}

/** The prompts that the config lets this replica share. */
export function shareablePrompts({ adapter, context }: ModeParts): readonly PublicPrompt[] {
  const { publicMode, cache } = adapter.entry;
  return publicMode === "marker" && cache !== "none" ? context.prompts : [];
}
