// Original file: proto/worker/worker.proto

import type { Message as _kvfence_v1_Message, Message__Output as _kvfence_v1_Message__Output } from '../../kvfence/v1/Message.js';
import type { Tool as _kvfence_v1_Tool, Tool__Output as _kvfence_v1_Tool__Output } from '../../kvfence/v1/Tool.js';

export interface Chat {
  'messages'?: (_kvfence_v1_Message)[];
  'tools'?: (_kvfence_v1_Tool)[];
  'requiresCall'?: (boolean);
  'requiredTool'?: (string);
  'singleCall'?: (boolean);
  'responseSchema'?: (string);
  '_requiredTool'?: "requiredTool";
  '_responseSchema'?: "responseSchema";
}

export interface Chat__Output {
  'messages': (_kvfence_v1_Message__Output)[];
  'tools': (_kvfence_v1_Tool__Output)[];
  'requiresCall': (boolean);
  'requiredTool'?: (string);
  'singleCall': (boolean);
  'responseSchema'?: (string);
  '_requiredTool'?: "requiredTool";
  '_responseSchema'?: "responseSchema";
}
