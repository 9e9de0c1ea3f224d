// Original file: proto/worker/worker.proto


export interface TokenCount {
  'promptTokens'?: (number);
}

export interface TokenCount__Output {
  'promptTokens': (number);
}
