// Original file: proto/worker/worker.proto


export interface Empty {
}

export interface Empty__Output {
}
