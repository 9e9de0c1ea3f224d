// Original file: proto/worker/worker.proto


export interface ReleaseRequest {
  'ids'?: (string)[];
}

export interface ReleaseRequest__Output {
  'ids': (string)[];
}
