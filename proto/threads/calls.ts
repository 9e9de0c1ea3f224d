import { once } from "node:events";
import type { MessagePort } from "node:worker_threads";

type Method = (...values: never[]) => unknown;
type MethodOf<Target, Name extends keyof Target> = Extract<Target[Name], Method>;
type Call = [id: number | undefined, name: string, values: unknown[]];

/** Calls the methods of an object on another thread, in order. */
export class Calls<Target> {
  readonly #port: MessagePort;
  readonly #pending = new Map<number, (result: unknown) => void>();
  #lastId = 0;
  #isClosed = false;

  constructor(port: MessagePort) {
    this.#port = port;
    port.on("message", ([id, result]) => this.#pending.get(id)?.(result));
    void once(port, "close").then(() => {
      this.#isClosed = true;
      for (const settle of this.#pending.values()) settle(undefined);
    });
  }

  /** Rejects only if the other thread has ended. */
  ask<Name extends keyof Target & string>(
    name: Name,
    ...values: Parameters<MethodOf<Target, Name>>
  ): Promise<Awaited<ReturnType<MethodOf<Target, Name>>>> {
    const id = ++this.#lastId;
    return new Promise((resolve, reject) => {
      const settle = (result: unknown): void => {
        this.#pending.delete(id);
        if (this.#isClosed) reject(new Error("a thread has ended"));
        else resolve(result as Awaited<ReturnType<MethodOf<Target, Name>>>);
      };
      this.#pending.set(id, settle);
      if (this.#isClosed) settle(undefined);
      else this.#port.postMessage([id, name, values] satisfies Call);
    });
  }

  tell<Name extends keyof Target & string>(
    name: Name,
    ...values: Parameters<MethodOf<Target, Name>>
  ): void {
    this.#port.postMessage([undefined, name, values] satisfies Call);
  }
}

/** Calls that came earlier have waited. A method that throws has a bug, and ends the thread. */
export function answerCalls(port: MessagePort, target: object): void {
  port.on("message", async ([id, name, values]: Call) => {
    const result = await Reflect.apply(Reflect.get(target, name), target, values);
    if (id !== undefined) port.postMessage([id, result]);
  });
}
