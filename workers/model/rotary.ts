import { z } from "zod";
import { InputError } from "../../proto/input/input-error.ts";

export const rotarySchema = z.object({
  rope_type: z.string().optional(),
  type: z.string().optional(),
  rope_theta: z.number().positive().optional(),
  factor: z.number().positive().optional(),
  low_freq_factor: z.number().positive().optional(),
  high_freq_factor: z.number().positive().optional(),
  original_max_position_embeddings: z.int().positive().optional(),
});

type RotarySettings = z.output<typeof rotarySchema>;

export function rotaryFrequencies(
  settings: RotarySettings,
  theta: number,
  headSize: number,
): number[] {
  const plain = Array.from(
    { length: headSize / 2 },
    (_, pair) => theta ** ((-2 * pair) / headSize),
  );
  const kind = settings.rope_type ?? settings.type ?? "default";
  switch (kind) {
    case "default":
      return plain;
    case "linear":
      return plain.map((frequency) => frequency / (settings.factor ?? 1));
    case "llama3":
      return plain.map((frequency) => stretchSlowWaves(frequency, settings));
    default:
      throw new InputError(
        `the rotary scaling "${kind}" is not supported; the worker runs default, linear and llama3`,
      );
  }
}

/** Llama 3 slows the waves that are long next to its first training context, with a linear ramp. */
function stretchSlowWaves(frequency: number, settings: RotarySettings): number {
  const { factor = 8, low_freq_factor: low = 1, high_freq_factor: high = 4 } = settings;
  const turns = ((settings.original_max_position_embeddings ?? 8192) * frequency) / (2 * Math.PI);
  const kept = Math.min(1, Math.max(0, (turns - low) / (high - low)));
  return kept * frequency + ((1 - kept) * frequency) / factor;
}

/** One row of `wave(position × frequency)` for each position. */
export function rotaryTable(
  frequencies: readonly number[],
  positions: number,
  wave: (radians: number) => number,
): Float32Array {
  const table = new Float32Array(positions * frequencies.length);
  for (let position = 0; position < positions; position++) {
    // Rounded to 32 bits at each step, as the models were trained.
    const row = frequencies.map((frequency) =>
      wave(Math.fround(position * Math.fround(frequency))),
    );
    table.set(row, position * frequencies.length);
  }
  return table;
}
