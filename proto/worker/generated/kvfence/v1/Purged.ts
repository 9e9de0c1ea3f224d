// Original file: proto/worker/worker.proto


export interface Purged {
  'blocks'?: (number);
}

export interface Purged__Output {
  'blocks': (number);
}
