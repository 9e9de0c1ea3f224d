// Original file: proto/worker/worker.proto


export interface Account {
  'id'?: (string);
  'capTokens'?: (number);
}

export interface Account__Output {
  'id': (string);
  'capTokens': (number);
}
