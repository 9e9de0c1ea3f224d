import { spawn } from "node:child_process";
import type { QueuePath } from "../../proto/support/fair-queue.ts";
import { type Child, startChild } from "../../proto/threads/child.ts";
import { valueOrThrow } from "../../proto/threads/outcome.ts";
import type { Constraint } from "../grammar/grammar-threads.ts";
import type { ReplyShape } from "../grammar/reply-shape.ts";
import { halt } from "../halt.ts";
import type { Prompt, TextFacts } from "../text/prompt-encoder.ts";
import type { TextService, TextServiceOptions } from "../text/text-service.ts";
import type { Answer, TextFunctions } from "./text-process-main.ts";

const NAME = "a lane's text process";
/**
 * A stopped process cannot notice that its parent has died. This shell can, when its input closes.
 * A service manager's signals must not end it first.
 */
const KILL_AT_END_OF_INPUT = 'trap "" INT TERM HUP; read line; kill -KILL "$0"';

/** A text service that runs only when it is told that it may. */
export interface PausableText extends TextService {
  /** A call is unanswered. */
  readonly isBusy: boolean;
  /** Called when `isBusy` changes. */
  onChange: () => void;
  allow(mayRun: boolean): void;
}

/**
 * One lane's tokenizer and grammars. They are in a process because a thread cannot be paused: a
 * schema that compiles for seconds would take a core from every other lane's slots.
 */
export class TextProcess implements PausableText {
  readonly facts: TextFacts;
  onChange = (): void => {};
  readonly #child: Child<TextFunctions>;
  #nextId = 0;
  #callCount = 0;
  #mayRun = false;
  #isRunning = true;

  private constructor(child: Child<TextFunctions>, facts: TextFacts) {
    this.#child = child;
    this.facts = facts;
    this.#applyState();
    child.process.once("exit", haltAtExit);
  }

  static async start(options: TextServiceOptions): Promise<TextProcess> {
    const child = startGuardedChild();
    try {
      return new TextProcess(child, valueOrThrow(await child.rpc.load(options)));
    } catch (error) {
      await child.stop();
      throw error;
    }
  }

  get isBusy(): boolean {
    return this.#callCount > 0;
  }

  allow(mayRun: boolean): void {
    this.#mayRun = mayRun;
    this.#applyState();
  }

  encode(path: QueuePath, prompt: Prompt, signal: AbortSignal): Promise<number[]> {
    return this.#call(signal, (callId) => this.#child.rpc.encode(callId, path, prompt));
  }

  constrain(path: QueuePath, shape: ReplyShape): Constraint {
    const { rpc } = this.#child;
    const replyId = this.#nextId++;
    const accepted: number[] = [];
    tell(rpc.constrain.asEvent(replyId, path, shape));
    return {
      nextMask: (signal) =>
        this.#call(signal, (callId) => rpc.nextMask(callId, replyId, accepted.splice(0))),
      accept: (token) => accepted.push(token),
      close: () => tell(rpc.close.asEvent(replyId)),
    };
  }

  destroy(): Promise<void> {
    this.#child.process.off("exit", haltAtExit);
    return this.#child.stop();
  }

  async #call<Value>(
    signal: AbortSignal,
    send: (callId: number) => Promise<Answer<Value>>,
  ): Promise<Value> {
    signal.throwIfAborted();
    const callId = this.#nextId++;
    const cancel = (): void => tell(this.#child.rpc.cancel.asEvent(callId));
    signal.addEventListener("abort", cancel);
    this.#countCall(1);
    try {
      const answer = await send(callId);
      if (answer === "cancelled") throw signal.reason;
      return valueOrThrow(answer);
    } finally {
      signal.removeEventListener("abort", cancel);
      this.#countCall(-1);
    }
  }

  #countCall(change: number): void {
    this.#callCount += change;
    this.#applyState();
    this.onChange();
  }

  #applyState(): void {
    const shouldRun = this.#mayRun && this.isBusy;
    if (shouldRun !== this.#isRunning) this.#child.process.kill(shouldRun ? "SIGCONT" : "SIGSTOP");
    this.#isRunning = shouldRun;
  }
}

/** At once, since ending at the lane's next request would show other tenants when that came. */
function haltAtExit(status: number | null, signal: string | null): void {
  halt(`${NAME} ended (${signal ?? `exit status ${status}`})`);
}

function startGuardedChild(): Child<TextFunctions> {
  const child = startChild<TextFunctions>(NAME, "#text-process");
  const guard = spawn("/bin/sh", ["-c", KILL_AT_END_OF_INPUT, String(child.process.pid)], {
    stdio: ["pipe", "ignore", "ignore"],
  });
  guard.on("error", child.stop);
  const dismiss = (): boolean => guard.kill("SIGKILL");
  child.process.once("exit", dismiss).on("error", dismiss);
  return child;
}

/** For a message that has no answer. If the process has ended, the next call says so. */
function tell(sending: Promise<void>): void {
  sending.catch(() => {});
}
