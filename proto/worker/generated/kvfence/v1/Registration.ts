// Original file: proto/worker/worker.proto


export interface Registration {
  'shareableTokens'?: (number);
  'pinnedTokens'?: (number);
  'computedTokens'?: (number);
}

export interface Registration__Output {
  'shareableTokens': (number);
  'pinnedTokens': (number);
  'computedTokens': (number);
}
