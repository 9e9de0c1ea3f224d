// Original file: proto/worker/worker.proto


export interface ModelFacts {
  'instanceId'?: (string);
  'source'?: (string);
  'architecture'?: (string);
  'contextTokens'?: (number);
  'blockTokens'?: (number);
  'cacheTokens'?: (number);
  'kvBytesPerToken'?: (number);
  'eviction'?: (string);
  'shapesReplies'?: (boolean);
  'weights'?: (string);
  'tenantLanes'?: (number);
  'laneSlotMs'?: (number);
  'maxRunningRequests'?: (number);
  'holdsPrefixes'?: (boolean);
}

export interface ModelFacts__Output {
  'instanceId': (string);
  'source': (string);
  'architecture': (string);
  'contextTokens': (number);
  'blockTokens': (number);
  'cacheTokens': (number);
  'kvBytesPerToken': (number);
  'eviction': (string);
  'shapesReplies': (boolean);
  'weights': (string);
  'tenantLanes': (number);
  'laneSlotMs': (number);
  'maxRunningRequests': (number);
  'holdsPrefixes': (boolean);
}
