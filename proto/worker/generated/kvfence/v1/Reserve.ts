// Original file: proto/worker/worker.proto


export interface Reserve {
  'path'?: (string)[];
  'tokens'?: (number);
}

export interface Reserve__Output {
  'path': (string)[];
  'tokens': (number);
}
