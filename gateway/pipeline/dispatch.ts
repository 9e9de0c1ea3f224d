import type { Padding } from "../../proto/config/padding.ts";
import type { EventStream } from "../core/events.ts";
import type { Job } from "../engines/replica.ts";
import type { AttemptContext } from "../fleet/attempt.ts";
import type { Model } from "../fleet/model.ts";
import { PaddedReply } from "../padding/padded-reply.ts";
import type { Deployment } from "../server/deployment.ts";

/** One request's way to its model: padded, if its policy says so, each time that it generates. */
export class Dispatch {
  /** As it was last sent, which under padding may be without reuse. */
  job: Job | undefined;
  readonly #model: Model;
  readonly #padding: Padding | undefined;
  readonly #deployment: Deployment;
  readonly #context: AttemptContext;
  #padded: PaddedReply | undefined;
  #isRetry = false;

  constructor(
    model: Model,
    padding: Padding | undefined,
    deployment: Deployment,
    context: AttemptContext,
  ) {
    this.#model = model;
    this.#padding = padding;
    this.#deployment = deployment;
    this.#context = context;
    model.openRequests++;
  }

  /** False until the first padding deadline has passed. */
  get maySend(): boolean {
    return this.#padding === undefined || this.#isRetry || this.#padded?.isDue === true;
  }

  /** Resolves at the first event that may leave. */
  async generate(job: Job): Promise<EventStream> {
    this.job = job;
    if (this.#padding === undefined) return this.#model.generate(job, this.#context);
    this.#isRetry = this.#padded !== undefined;
    this.#padded?.end();
    this.#padded = new PaddedReply(this.#model, this.#padding, this.#deployment, this.#context);
    this.job = await this.#padded.prepare(job);
    return this.#padded.generate(this.job);
  }

  /** Calls `release` when the request's limits may be given back: under padding, on its schedule. */
  end(release: () => void): void {
    this.#model.openRequests--;
    if (this.#padded === undefined) release();
    else this.#padded.end(release);
  }
}
