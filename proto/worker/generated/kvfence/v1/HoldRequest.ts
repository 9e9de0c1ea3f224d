// Original file: proto/worker/worker.proto

import type { Chat as _kvfence_v1_Chat, Chat__Output as _kvfence_v1_Chat__Output } from '../../kvfence/v1/Chat.js';
import type { Owner as _kvfence_v1_Owner, Owner__Output as _kvfence_v1_Owner__Output } from '../../kvfence/v1/Owner.js';
import type { Account as _kvfence_v1_Account, Account__Output as _kvfence_v1_Account__Output } from '../../kvfence/v1/Account.js';

export interface HoldRequest {
  'instanceId'?: (string);
  'id'?: (string);
  'partition'?: (string);
  'within'?: (string)[];
  'chat'?: (_kvfence_v1_Chat | null);
  'text'?: (string);
  'ttlMs'?: (number);
  'owner'?: (_kvfence_v1_Owner | null);
  'allowance'?: (_kvfence_v1_Account | null);
  'queuePath'?: (string)[];
  'laneNumber'?: (number);
  'prompt'?: "chat"|"text";
}

export interface HoldRequest__Output {
  'instanceId': (string);
  'id': (string);
  'partition': (string);
  'within': (string)[];
  'chat'?: (_kvfence_v1_Chat__Output | null);
  'text'?: (string);
  'ttlMs': (number);
  'owner': (_kvfence_v1_Owner__Output | null);
  'allowance': (_kvfence_v1_Account__Output | null);
  'queuePath': (string)[];
  'laneNumber': (number);
  'prompt'?: "chat"|"text";
}
