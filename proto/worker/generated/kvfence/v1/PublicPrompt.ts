// Original file: proto/worker/worker.proto

import type { Tool as _kvfence_v1_Tool, Tool__Output as _kvfence_v1_Tool__Output } from '../../kvfence/v1/Tool.js';

export interface PublicPrompt {
  'partition'?: (string);
  'systemText'?: (string);
  'ttlMs'?: (number);
  'tools'?: (_kvfence_v1_Tool)[];
  'id'?: (string);
  'within'?: (string)[];
}

export interface PublicPrompt__Output {
  'partition': (string);
  'systemText': (string);
  'ttlMs': (number);
  'tools': (_kvfence_v1_Tool__Output)[];
  'id': (string);
  'within': (string)[];
}
