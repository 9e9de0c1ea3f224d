// Original file: proto/worker/worker.proto

import type { Owner as _kvfence_v1_Owner, Owner__Output as _kvfence_v1_Owner__Output } from '../../kvfence/v1/Owner.js';
import type { Chat as _kvfence_v1_Chat, Chat__Output as _kvfence_v1_Chat__Output } from '../../kvfence/v1/Chat.js';
import type { Sampling as _kvfence_v1_Sampling, Sampling__Output as _kvfence_v1_Sampling__Output } from '../../kvfence/v1/Sampling.js';

export interface GenerateRequest {
  'instanceId'?: (string);
  'owner'?: (_kvfence_v1_Owner | null);
  'queuePath'?: (string)[];
  'publicPartitions'?: (string)[];
  'chat'?: (_kvfence_v1_Chat | null);
  'text'?: (string);
  'sampling'?: (_kvfence_v1_Sampling | null);
  'stop'?: (string)[];
  'maxOutputTokens'?: (number);
  'laneNumber'?: (number);
  'prompt'?: "chat"|"text";
}

export interface GenerateRequest__Output {
  'instanceId': (string);
  'owner': (_kvfence_v1_Owner__Output | null);
  'queuePath': (string)[];
  'publicPartitions': (string)[];
  'chat'?: (_kvfence_v1_Chat__Output | null);
  'text'?: (string);
  'sampling': (_kvfence_v1_Sampling__Output | null);
  'stop': (string)[];
  'maxOutputTokens': (number);
  'laneNumber': (number);
  'prompt'?: "chat"|"text";
}
