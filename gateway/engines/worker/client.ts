import {
  type CallOptions,
  type ClientUnaryCall,
  credentials,
  Metadata,
  type ServiceError,
} from "@grpc/grpc-js";
import type { GenerateEvent__Output as GenerateEvent } from "../../../proto/worker/generated/kvfence/v1/GenerateEvent.ts";
import type { GenerateRequest } from "../../../proto/worker/generated/kvfence/v1/GenerateRequest.ts";
import type { HoldRequest } from "../../../proto/worker/generated/kvfence/v1/HoldRequest.ts";
import type { ModelFacts__Output as ModelFacts } from "../../../proto/worker/generated/kvfence/v1/ModelFacts.ts";
import type { PublicPrompt } from "../../../proto/worker/generated/kvfence/v1/PublicPrompt.ts";
import type { Registration__Output as Registration } from "../../../proto/worker/generated/kvfence/v1/Registration.ts";
import type { Renewed__Output as Renewed } from "../../../proto/worker/generated/kvfence/v1/Renewed.ts";
import type { RenewRequest } from "../../../proto/worker/generated/kvfence/v1/RenewRequest.ts";
import type { Reserves } from "../../../proto/worker/generated/kvfence/v1/Reserves.ts";
import type { Stats__Output as Stats } from "../../../proto/worker/generated/kvfence/v1/Stats.ts";
import type { WorkerClient as Stub } from "../../../proto/worker/generated/kvfence/v1/Worker.ts";
import { WorkerService } from "../../../proto/worker/service.ts";
import type { Signal } from "../../core/cancellation.ts";

export interface WorkerAddress {
  /** `grpc://host:port`, or `grpcs://` for TLS. */
  readonly url: string;
  /** The name that the URL's address was found under. */
  readonly hostname?: string;
  readonly token: string;
  readonly certificateAuthority?: Buffer;
}

declare const sealedBrand: unique symbol;

/** A request that names its job's domain and budgets. Only the replica makes one. */
export type SealedRequest = GenerateRequest & { readonly [sealedBrand]: true };

const QUICK_CALL_MS = 5000;
/** For work that takes its turn with callers' requests. A signal may end it sooner. */
const QUEUED_CALL_MS = 600_000;

type Unary<Reply> = (
  metadata: Metadata,
  options: CallOptions,
  done: (error: ServiceError | null, reply?: Reply) => void,
) => ClientUnaryCall;

/** The worker's gRPC contract as promises. Failures are gRPC service errors. */
export class WorkerClient {
  readonly #stub: Stub;
  readonly #metadata = new Metadata();

  constructor({ url, hostname, token, certificateAuthority }: WorkerAddress) {
    const [scheme, target = ""] = url.split("://");
    const security =
      scheme === "grpcs"
        ? credentials.createSsl(certificateAuthority)
        : credentials.createInsecure();
    this.#stub = new WorkerService(target, security, {
      // Prompts go to the worker and nowhere else, whatever proxy the environment names.
      "grpc.enable_http_proxy": 0,
      ...(hostname && { "grpc.ssl_target_name_override": hostname }),
      "grpc.enable_retries": 0,
      "grpc.enable_channelz": 0,
      "grpc.initial_reconnect_backoff_ms": 200,
      "grpc.max_reconnect_backoff_ms": 2000,
      "grpc.keepalive_time_ms": 15_000,
    });
    this.#metadata.set("authorization", `Bearer ${token}`);
  }

  /** Reading slowly pauses the worker. */
  generate(request: SealedRequest, signal: Signal): AsyncIterable<GenerateEvent> {
    const call = this.#stub.Generate(request, this.#metadata);
    // A cancellation is reported as an error, perhaps after the reader has gone.
    call.on("error", () => {});
    signal.addEventListener("abort", () => call.cancel());
    return call;
  }

  async countTokens(request: SealedRequest, signal: AbortSignal): Promise<number> {
    const start: Unary<{ promptTokens: number }> = (...rest) =>
      this.#stub.CountTokens(request, ...rest);
    return (await this.#call(start, QUEUED_CALL_MS, signal)).promptTokens;
  }

  describe(signal?: AbortSignal): Promise<ModelFacts> {
    return this.#call((...rest) => this.#stub.Describe({}, ...rest), QUICK_CALL_MS, signal);
  }

  stats(): Promise<Stats> {
    return this.#call((...rest) => this.#stub.GetStats({}, ...rest), QUICK_CALL_MS);
  }

  async setReserves(request: Reserves, signal?: AbortSignal): Promise<void> {
    await this.#call((...rest) => this.#stub.SetReserves(request, ...rest), QUICK_CALL_MS, signal);
  }

  /** Resolves with the number of blocks freed. */
  async purge(tags: string[], revision: number): Promise<number> {
    const start: Unary<{ blocks: number }> = (...rest) =>
      this.#stub.Purge({ tags, revision }, ...rest);
    return (await this.#call(start, QUICK_CALL_MS)).blocks;
  }

  register(prompt: PublicPrompt, signal?: AbortSignal): Promise<Registration> {
    const start: Unary<Registration> = (...rest) =>
      this.#stub.RegisterPublicPrompt(prompt, ...rest);
    return this.#call(start, QUEUED_CALL_MS, signal);
  }

  hold(request: HoldRequest, signal: AbortSignal): Promise<Registration> {
    return this.#call((...rest) => this.#stub.HoldPrefix(request, ...rest), QUEUED_CALL_MS, signal);
  }

  renew(request: RenewRequest, signal: AbortSignal): Promise<Renewed> {
    const start: Unary<Renewed> = (...rest) => this.#stub.RenewPrefixes(request, ...rest);
    return this.#call(start, QUICK_CALL_MS, signal);
  }

  async release(ids: string[], signal: AbortSignal): Promise<void> {
    await this.#call((...rest) => this.#stub.Release({ ids }, ...rest), QUICK_CALL_MS, signal);
  }

  close(): void {
    this.#stub.close();
  }

  #call<Reply>(start: Unary<Reply>, timeoutMs: number, signal?: AbortSignal): Promise<Reply> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const cancel = (): void => call.cancel();
      const call = start(this.#metadata, { deadline: Date.now() + timeoutMs }, (error, reply) => {
        signal?.removeEventListener("abort", cancel);
        if (reply === undefined) reject(error);
        else resolve(reply);
      });
      signal?.addEventListener("abort", cancel);
    });
  }
}
