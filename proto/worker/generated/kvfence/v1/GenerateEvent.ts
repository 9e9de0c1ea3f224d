// Original file: proto/worker/worker.proto

import type { Finish as _kvfence_v1_Finish, Finish__Output as _kvfence_v1_Finish__Output } from '../../kvfence/v1/Finish.js';

export interface GenerateEvent {
  'text'?: (string);
  'finish'?: (_kvfence_v1_Finish | null);
  'promptTokens'?: (number);
  'cachedTokens'?: (number);
  'outputTokens'?: (number);
  'event'?: "text"|"finish";
}

export interface GenerateEvent__Output {
  'text'?: (string);
  'finish'?: (_kvfence_v1_Finish__Output | null);
  'promptTokens': (number);
  'cachedTokens': (number);
  'outputTokens': (number);
  'event'?: "text"|"finish";
}
