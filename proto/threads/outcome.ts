import type { Piscina } from "piscina";
import { InputError } from "../input/input-error.ts";

/** An error loses its class on the way out of a thread, so an input error travels as a value. */
export type Loaded<Value> = { readonly value: Value } | { readonly inputError: string };

/** For a thread's side of `load`. */
export async function reportInputErrors<Value>(
  load: () => Value | Promise<Value>,
): Promise<Loaded<Value>> {
  try {
    return { value: await load() };
  } catch (error) {
    if (error instanceof InputError) return { inputError: error.message };
    throw error;
  }
}

export function loadedValue<Value>(loaded: Loaded<Value>): Value {
  if ("inputError" in loaded) throw new InputError(loaded.inputError);
  return loaded.value;
}

/** Runs a thread's `load` export, and ends the pool if that fails. */
export async function loadInThread<Value>(pool: Piscina, options: unknown): Promise<Value> {
  try {
    return loadedValue<Value>(await pool.run(options, { name: "load" }));
  } catch (error) {
    await pool.destroy();
    throw error;
  }
}
