// Original file: proto/worker.proto


export interface Empty {
}

export interface Empty__Output {
}
