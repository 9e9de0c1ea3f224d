type Fields = Readonly<Record<string, unknown>>;

/** One row of a request log, as `bench/` reads it for the gateway's commands. All but `at` is untrusted. */
export interface LoggedRequest {
  /** Its file and line. */
  readonly at: string;
  readonly tenant?: string;
  /** Who held the key. */
  readonly user?: string;
  readonly endUser?: string;
  /** The key's name, or its SHA-256. */
  readonly key?: string;
  readonly model?: string;
  /** What a proxy called the model when it passed the request on. */
  readonly upstreamModel?: string;
  readonly method?: string;
  readonly path?: string;
  /** By lower-case name. */
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: Fields;
  /** The log kept the messages, and none of the body's other fields. */
  readonly hasMessagesOnly?: boolean;
}
