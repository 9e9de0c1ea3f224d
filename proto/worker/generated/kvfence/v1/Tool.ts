// Original file: proto/worker/worker.proto


export interface Tool {
  'name'?: (string);
  'description'?: (string);
  'parameters'?: (string);
  '_description'?: "description";
  '_parameters'?: "parameters";
}

export interface Tool__Output {
  'name': (string);
  'description'?: (string);
  'parameters'?: (string);
  '_description'?: "description";
  '_parameters'?: "parameters";
}
