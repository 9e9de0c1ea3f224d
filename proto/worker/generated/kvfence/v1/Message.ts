// Original file: proto/worker/worker.proto

import type { ToolCall as _kvfence_v1_ToolCall, ToolCall__Output as _kvfence_v1_ToolCall__Output } from '../../kvfence/v1/ToolCall.js';

export interface Message {
  'role'?: (string);
  'content'?: (string);
  'name'?: (string);
  'toolCalls'?: (_kvfence_v1_ToolCall)[];
  'toolCallId'?: (string);
  '_name'?: "name";
  '_toolCallId'?: "toolCallId";
}

export interface Message__Output {
  'role': (string);
  'content': (string);
  'name'?: (string);
  'toolCalls': (_kvfence_v1_ToolCall__Output)[];
  'toolCallId'?: (string);
  '_name'?: "name";
  '_toolCallId'?: "toolCallId";
}
