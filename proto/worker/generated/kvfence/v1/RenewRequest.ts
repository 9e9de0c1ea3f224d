// Original file: proto/worker/worker.proto


export interface RenewRequest {
  'ids'?: (string)[];
  'ttlMs'?: (number);
}

export interface RenewRequest__Output {
  'ids': (string)[];
  'ttlMs': (number);
}
