import type { Calls } from "../../../proto/threads/calls.ts";
import { Cancellation, type Signal } from "../../core/cancellation.ts";
import { unlessAborted } from "../../core/deadline.ts";
import { GatewayError, hungUp } from "../../core/errors.ts";
import type { Application, Commons, MainQueues, Seat, Step } from "../commons.ts";

type Refusal = Pick<GatewayError, "code" | "message" | "rule" | "retryAfterMs">;
type Answer = Pick<Seat, "yieldsInEngine"> | Refusal;

/** Gives room at once, or after a wait. */
export type Admit = (application: Application, signal: Signal) => Promise<Seat>;

/** Stands in the main thread's queues for the requests of one other thread, which each have a ticket. */
export class TicketDesk {
  readonly #admit: Admit;
  readonly #commons: Commons;
  readonly #tickets = new Map<number, { readonly ended: Cancellation; seat?: Seat }>();

  constructor(admit: Admit, commons: Commons) {
    this.#admit = admit;
    this.#commons = commons;
  }

  async wait(ticket: number, application: Application): Promise<Answer> {
    const ended = new Cancellation();
    this.#tickets.set(ticket, { ended });
    try {
      const seat = await this.#admit(application, ended);
      if (ended.aborted) seat.free();
      else this.#tickets.set(ticket, { ended, seat });
      return { yieldsInEngine: seat.yieldsInEngine };
    } catch (error) {
      this.#tickets.delete(ticket);
      if (!(error instanceof GatewayError)) throw error;
      const { code, message, rule, retryAfterMs } = error;
      return { code, message, rule, retryAfterMs };
    }
  }

  noteFirstToken(ticket: number): void {
    this.#tickets.get(ticket)?.seat?.noteFirstToken();
  }

  /** It leaves the queue, or frees what it was given. */
  end(ticket: number): void {
    const { ended, seat } = this.#tickets.get(ticket) ?? {};
    this.#tickets.delete(ticket);
    ended?.abort(hungUp());
    seat?.free();
  }

  advance(queueName: string, step: Step): void {
    this.#commons.queues?.get(queueName)?.(step);
  }
}

/** The main thread's queues, as another thread reaches them. */
export function queuesAt(desk: Calls<TicketDesk>): MainQueues {
  let lastTicket = 0;
  return {
    async wait(application, signal) {
      signal.throwIfAborted();
      const ticket = ++lastTicket;
      const free = (): void => desk.tell("end", ticket);
      const asking = desk.ask("wait", ticket, withHolderOnly(application));
      const answer = await unlessAborted(asking, signal).catch((reason) => {
        free();
        throw reason;
      });
      if ("code" in answer) throw new GatewayError(answer.code, answer.message, answer);
      return { ...answer, noteFirstToken: () => desk.tell("noteFirstToken", ticket), free };
    },
    advance: (queueName, step) => desk.tell("advance", queueName, withHolderOnly(step)),
  };
}

/** A whole caller, with its policies, would be slow to copy. */
function withHolderOnly<Message extends Application>(message: Message): Message {
  const { identity, principal, neighbours } = message.holder;
  return { ...message, holder: { identity, principal, neighbours } };
}
