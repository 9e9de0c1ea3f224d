export interface RatesFlags {
  readonly url: string;
  readonly model: string;
  readonly key?: string;
  /** In rising order. */
  readonly batchSize: readonly number[];
  readonly promptTokens: number;
  readonly outputTokens: number;
  readonly rounds: number;
  readonly minStreamTps: number;
  readonly maxSeconds: number;
  readonly extraBody?: string;
  readonly json?: boolean;
  readonly out?: string;
}
