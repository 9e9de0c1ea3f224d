// Original file: proto/worker/worker.proto


export interface Renewed {
  'pinnedTokens'?: ({[key: string]: number});
}

export interface Renewed__Output {
  'pinnedTokens': ({[key: string]: number});
}
