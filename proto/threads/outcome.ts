import { InputError } from "../input/input-error.ts";
import { Refusal } from "../worker/refusal.ts";

/** An error loses its class on the way out of a thread or a process, so ours travel as values. */
export type Outcome<Value> =
  { readonly value: Value } | { readonly code?: Refusal["code"]; readonly message: string };

export async function outcomeOf<Value>(
  work: () => Value | Promise<Value>,
): Promise<Outcome<Value>> {
  try {
    return { value: await work() };
  } catch (error) {
    if (error instanceof Refusal) return { code: error.code, message: error.message };
    if (error instanceof InputError) return { message: error.message };
    throw error;
  }
}

export function valueOrThrow<Value>(outcome: Outcome<Value>): Value {
  if ("value" in outcome) return outcome.value;
  const { code, message } = outcome;
  throw code === undefined ? new InputError(message) : new Refusal(code, message);
}
