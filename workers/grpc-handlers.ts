import { once } from "node:events";
import {
  type handleUnaryCall,
  Metadata,
  type ServerErrorResponse,
  type ServerUnaryCall,
  type ServerWritableStream,
  status,
} from "@grpc/grpc-js";
import { carriesToken } from "../proto/support/bearer-token.ts";
import type { WorkerHandlers } from "../proto/worker/generated/kvfence/v1/Worker.ts";
import { Refusal } from "../proto/worker/refusal.ts";
import { REFUSAL_TRAILER } from "../proto/worker/service.ts";
import type { Worker } from "./worker.ts";

/** A reader that takes nothing for this long has its working memory taken back. */
const MAX_PAUSE_MS = 300_000;

type Call = Pick<ServerUnaryCall<unknown, unknown>, "metadata" | "once">;

export interface HandlerOptions {
  readonly worker: Worker;
  readonly token: string;
  /** Calls in progress, for a shutdown to wait on. */
  readonly inFlight: Set<Promise<unknown>>;
  /** The model or the cache is in an unknown state, and the worker must not go on. */
  readonly onBroken: (error: unknown) => void;
}

class StatusError extends Error {
  constructor(
    readonly code: status,
    message: string,
  ) {
    super(message);
  }
}

export function grpcHandlers(options: HandlerOptions): WorkerHandlers {
  const { worker } = options;
  const unary =
    <Request, Reply>(
      answer: (request: Request, signal: AbortSignal) => Reply | Promise<Reply>,
    ): handleUnaryCall<Request, Reply> =>
    (call, respond) =>
      serve(options, call, respond, async (signal) => {
        respond(null, await answer(call.request, signal));
      });
  const checkInstance = ({ instanceId }: { instanceId: string }): void => {
    if (instanceId !== worker.facts.instanceId) {
      throw new StatusError(status.FAILED_PRECONDITION, "The worker has restarted.");
    }
  };

  return {
    Describe: unary(() => worker.facts),
    CountTokens: unary((request, signal) => worker.countTokens(request, signal)),
    GetStats: unary(() => worker.stats()),
    RegisterPublicPrompt: unary((request, signal) => worker.registerPublicPrompt(request, signal)),
    HoldPrefix: unary((request, signal) => {
      checkInstance(request);
      return worker.holdPrefix(request, signal);
    }),
    RenewPrefixes: unary((request) => worker.renewPrefixes(request)),
    Release: unary((request) => {
      worker.release(request);
      return {};
    }),
    Purge: unary((request) => worker.purge(request)),
    SetReserves: unary((request) => {
      worker.setReserves(request);
      return {};
    }),
    Generate: (call) =>
      serve(
        options,
        call,
        (error) => call.emit("error", error),
        async (signal) => {
          checkInstance(call.request);
          const finish = await worker.generate(call.request, signal, async (text, counts) => {
            if (!call.write({ text, ...counts })) await drained(call, signal);
          });
          call.write({ finish });
          call.end();
        },
      ),
  };
}

/** What every call shares: the token check, cancellation, and errors as statuses. */
function serve(
  options: HandlerOptions,
  call: Call,
  fail: (error: ServerErrorResponse) => void,
  work: (signal: AbortSignal) => Promise<void>,
): void {
  if (!carriesToken(call.metadata.get("authorization")[0]?.toString(), options.token)) {
    fail(new StatusError(status.UNAUTHENTICATED, "The worker token is missing or wrong."));
    return;
  }
  const cancellation = new AbortController();
  call.once("cancelled", () => cancellation.abort());
  const done = work(cancellation.signal)
    .catch((error) => {
      if (error instanceof Refusal) fail(refusalStatus(error));
      else if (error instanceof StatusError) fail(error);
      else if (error !== cancellation.signal.reason) options.onBroken(error);
    })
    .finally(() => options.inFlight.delete(done));
  options.inFlight.add(done);
}

function refusalStatus({ code, message }: Refusal): ServerErrorResponse {
  const metadata = new Metadata();
  metadata.set(REFUSAL_TRAILER, code);
  const grpcCode = code === "overloaded" ? status.RESOURCE_EXHAUSTED : status.INVALID_ARGUMENT;
  return Object.assign(new StatusError(grpcCode, message), { metadata });
}

async function drained(
  call: ServerWritableStream<unknown, never>,
  signal: AbortSignal,
): Promise<void> {
  signal.throwIfAborted();
  const giveUp = new AbortController();
  const abort = (): void => giveUp.abort();
  const timer = setTimeout(abort, MAX_PAUSE_MS);
  signal.addEventListener("abort", abort);
  try {
    await once(call, "drain", { signal: giveUp.signal });
  } catch {
    signal.throwIfAborted();
    throw new StatusError(status.DEADLINE_EXCEEDED, "The reply was not read.");
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", abort);
  }
}
