import { z } from "zod";
import { checked } from "../../../proto/input/checked.ts";
import { InputError } from "../../../proto/input/input-error.ts";

export type Fields = Readonly<Record<string, unknown>>;

export const MAX_LAYERS = 1000;
const SIZE = z
  .int()
  .positive()
  .max(2 ** 24);

export const FIELDS = z.record(z.string(), z.unknown());

/** The fields of a config. Each is checked when it is read, so one that no size needs may be anything. */
export class DecoderConfig {
  readonly fields: Fields;
  readonly #source: string;

  constructor(source: string, fields: Fields) {
    this.#source = source;
    this.fields = fields;
  }

  /** Nothing if the field is absent or null. */
  optional<Value>(key: string, schema: z.ZodType<Value>): Value | undefined {
    const value = this.fields[key];
    return value == null ? undefined : checked(schema, value, `${this.#source}: ${key}`);
  }

  required<Value>(key: string, schema: z.ZodType<Value>): Value {
    const value = this.optional(key, schema);
    if (value === undefined) throw this.refusal(`${key} is missing`);
    return value;
  }

  size(key: string): number {
    return this.required(key, SIZE);
  }

  optionalSize(key: string): number | undefined {
    return this.optional(key, SIZE);
  }

  /** A whole number that is 0 where the field is absent. */
  count(key: string): number {
    return this.optional(key, z.int().nonnegative()) ?? 0;
  }

  get layerCount(): number {
    if (this.fields.num_hidden_layers == null)
      throw this.refusal(
        "num_hidden_layers is missing, so this may not be a decoder's config.json",
      );
    return this.required("num_hidden_layers", z.int().positive().max(MAX_LAYERS));
  }

  eachLayer<Value>(valueAt: (index: number) => Value): Value[] {
    return Array.from({ length: this.layerCount }, (_, index) => valueAt(index));
  }

  /** A list with an entry for each layer. Entries past the last are for speculative decoding. */
  layerList<Entry>(key: string, entry: z.ZodType<Entry>): Entry[] | undefined {
    const list = this.optional(key, z.array(entry));
    if (list !== undefined && list.length < this.layerCount)
      throw this.refusal(`${key} lists ${list.length} of ${this.layerCount} layers`);
    return list?.slice(0, this.layerCount);
  }

  /** The object in a field, which is empty if the field is absent. */
  section(key: string): DecoderConfig {
    return new DecoderConfig(`${this.#source}: ${key}`, this.optional(key, FIELDS) ?? {});
  }

  /** A copy with these fields changed. Those that are undefined stay as they are. */
  with(changes: Fields): DecoderConfig {
    const defined = Object.entries(changes).filter(([, value]) => value !== undefined);
    return new DecoderConfig(this.#source, { ...this.fields, ...Object.fromEntries(defined) });
  }

  refusal(reason: string): InputError {
    return new InputError(
      `${this.#source}: ${reason}. kvfence cannot work out this model's KV size; give --kv-bytes-per-token instead`,
    );
  }
}
