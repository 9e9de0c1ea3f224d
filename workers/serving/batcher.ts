import { FairQueue, type QueuePath } from "../../proto/support/fair-queue.ts";
import type { TokenMask } from "../grammar/token-mask.ts";
import type { ModelRunner } from "../onnx/model-runner.ts";
import type { Sequence } from "./sequence.ts";
import type { StepLimit } from "./step-costs.ts";
import { StepPlan } from "./step-plan.ts";

/** A sequence that waits for its next step. */
interface Waiter {
  readonly path: QueuePath;
  readonly sequence: Sequence;
  readonly mask: TokenMask | undefined;
  /** Ends the wait. From then on, it cannot be cancelled until the step is over. */
  join(token: Promise<number | undefined>): void;
}

interface Member {
  readonly waiter: Waiter;
  readonly tokenCount: number;
  /** Charges a prompt's time to its sender. */
  readonly endTurn?: () => void;
}

/**
 * Forms steps from the sequences that wait. A step decodes for every reply, and takes chunks of
 * prompts alongside, in the order of a fair queue. Its owner decides when a step runs.
 */
export class Batcher {
  readonly #runner: Pick<ModelRunner, "step">;
  readonly #onWork: () => void;
  /** Longest waiting first. */
  readonly #decodes = new Set<Waiter>();
  readonly #prefills = new FairQueue<Waiter>(() => performance.now());
  /** The last step had no time left for a prompt, so the next one starts with the prompts. */
  #owesPrefill = false;

  constructor(runner: Pick<ModelRunner, "step">, onWork: () => void) {
    this.#runner = runner;
    this.#onWork = onWork;
  }

  get hasWork(): boolean {
    return this.#decodes.size + this.#prefills.waitingIn() > 0;
  }

  /** Runs what is left of the prompt, or one decode. It settles only between steps. */
  async nextToken(
    path: QueuePath,
    sequence: Sequence,
    mask: TokenMask | undefined,
    signal: AbortSignal,
  ): Promise<number> {
    for (;;) {
      signal.throwIfAborted();
      const token = await this.#advance({ path, sequence, mask }, signal);
      if (token !== undefined) return token;
    }
  }

  /** Runs a step, and gives its estimated time. Undefined if nothing fitted. */
  async step(limit: StepLimit): Promise<number | undefined> {
    const plan = new StepPlan(limit, this.#decodes.size > 0);
    const members = this.#owesPrefill
      ? [...this.#takePrefills(plan), ...this.#takeDecodes(plan)]
      : [...this.#takeDecodes(plan), ...this.#takePrefills(plan)];
    if (members.length === 0) return undefined;
    const hasPrefill = members.some(({ waiter }) => !waiter.sequence.isDecoding);
    this.#owesPrefill = !hasPrefill && this.#prefills.waitingIn() > 0;

    const running = this.#run(members);
    for (const [index, { waiter }] of members.entries()) {
      waiter.join(running.then((tokens) => tokens[index]));
    }
    // A failure goes to the members.
    await running.catch(() => {});
    return plan.estimateMs;
  }

  #advance(fields: Omit<Waiter, "join">, signal: AbortSignal): Promise<number | undefined> {
    return new Promise((resolve, reject) => {
      const waiter: Waiter = {
        ...fields,
        join: (token) => {
          signal.removeEventListener("abort", giveUp);
          resolve(token);
        },
      };
      const giveUp = (): void => {
        this.#decodes.delete(waiter);
        this.#prefills.remove(waiter.path, waiter);
        reject(signal.reason);
      };
      signal.addEventListener("abort", giveUp);
      if (waiter.sequence.isDecoding) this.#decodes.add(waiter);
      else this.#prefills.add(waiter.path, waiter);
      this.#onWork();
    });
  }

  #takeDecodes(plan: StepPlan): Member[] {
    const members: Member[] = [];
    for (const waiter of this.#decodes) {
      const part = waiter.sequence.pending();
      if (!plan.fits(part)) continue;
      plan.addDecode(part);
      this.#decodes.delete(waiter);
      members.push({ waiter, tokenCount: part.tokenCount });
    }
    return members;
  }

  #takePrefills(plan: StepPlan): Member[] {
    const members: Member[] = [];
    const tokensOf = ({ sequence }: Waiter): number => plan.tokensThatFit(sequence.pending());
    while (plan.hasPrefillRoom) {
      const waiter = this.#prefills.take((_path, oldest) => tokensOf(oldest) > 0);
      if (waiter === undefined) break;
      const tokenCount = tokensOf(waiter);
      plan.addPrefill({ ...waiter.sequence.pending(), tokenCount });
      members.push({ waiter, tokenCount, endTurn: this.#prefills.start(waiter.path) });
    }
    return members;
  }

  async #run(members: readonly Member[]): Promise<(number | undefined)[]> {
    const tokens = await this.#runner.step(
      members.map(({ waiter, tokenCount }) => waiter.sequence.begin(tokenCount, waiter.mask)),
    );
    for (const [index, { waiter, tokenCount, endTurn }] of members.entries()) {
      waiter.sequence.complete(tokenCount, tokens[index]);
      endTurn?.();
    }
    return tokens.map((next) => next?.token);
  }
}
