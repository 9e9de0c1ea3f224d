// Original file: proto/worker.proto

import type { Message as _kvfence_v1_Message, Message__Output as _kvfence_v1_Message__Output } from '../../kvfence/v1/Message.js';

export interface Chat {
  'messages'?: (_kvfence_v1_Message)[];
}

export interface Chat__Output {
  'messages': (_kvfence_v1_Message__Output)[];
}
