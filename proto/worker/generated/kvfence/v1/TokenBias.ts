// Original file: proto/worker/worker.proto


export interface TokenBias {
  'token'?: (number);
  'bias'?: (number | string);
}

export interface TokenBias__Output {
  'token': (number);
  'bias': (number);
}
