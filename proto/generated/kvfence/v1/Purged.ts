// Original file: proto/worker.proto


export interface Purged {
  'blocks'?: (number);
}

export interface Purged__Output {
  'blocks': (number);
}
