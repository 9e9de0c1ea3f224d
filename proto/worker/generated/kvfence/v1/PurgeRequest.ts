// Original file: proto/worker/worker.proto

import type { Long } from '@grpc/proto-loader';

export interface PurgeRequest {
  'tags'?: (string)[];
  'revision'?: (number | string | Long);
}

export interface PurgeRequest__Output {
  'tags': (string)[];
  'revision': (number);
}
