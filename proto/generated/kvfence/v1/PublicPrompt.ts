// Original file: proto/worker.proto


export interface PublicPrompt {
  'partition'?: (string);
  'systemText'?: (string);
  'ttlMs'?: (number);
}

export interface PublicPrompt__Output {
  'partition': (string);
  'systemText': (string);
  'ttlMs': (number);
}
