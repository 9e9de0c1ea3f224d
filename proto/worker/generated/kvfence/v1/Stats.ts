// Original file: proto/worker/worker.proto

import type { Long } from '@grpc/proto-loader';

export interface Stats {
  'freeBlocks'?: (number);
  'idleBlocks'?: (number);
  'pinnedBlocks'?: (number);
  'publicBlocks'?: (number);
  'parties'?: (number);
  'runningRequests'?: (number);
  'waitingRequests'?: (number);
  'computedTokens'?: (number | string | Long);
  'residentBytes'?: (number | string | Long);
  'cacheBytes'?: (number | string | Long);
  'workingBlocks'?: (number);
  'laneOverruns'?: (number | string | Long)[];
  'prefixBlocks'?: (number);
}

export interface Stats__Output {
  'freeBlocks': (number);
  'idleBlocks': (number);
  'pinnedBlocks': (number);
  'publicBlocks': (number);
  'parties': (number);
  'runningRequests': (number);
  'waitingRequests': (number);
  'computedTokens': (number);
  'residentBytes': (number);
  'cacheBytes': (number);
  'workingBlocks': (number);
  'laneOverruns': (number)[];
  'prefixBlocks': (number);
}
