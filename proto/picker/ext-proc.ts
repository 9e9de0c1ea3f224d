import protobuf from "protobufjs";

/**
 * The few fields of Envoy's `ext_proc` v3 that an endpoint picker needs, under Envoy's numbers.
 * The body that a picker sends back is not among them, so decoding skips it.
 */
const { root } = protobuf.parse(`
  syntax = "proto3";

  message ProcessingRequest {
    HttpHeaders request_headers = 2;
    HttpHeaders response_headers = 3;
    HttpBody request_body = 4;
    HttpBody response_body = 5;
    Metadata metadata_context = 8;
  }
  message HttpHeaders { HeaderMap headers = 1; }
  message HeaderMap { repeated HeaderValue headers = 1; }
  message HeaderValue { string key = 1; string value = 2; bytes raw_value = 3; }
  message HttpBody { bytes body = 1; bool end_of_stream = 2; }
  message Metadata { map<string, Struct> filter_metadata = 1; }
  message Struct { map<string, Value> fields = 1; }
  message Value { string string_value = 3; ListValue list_value = 6; }
  message ListValue { repeated Value values = 1; }

  message ProcessingResponse {
    HeadersResponse request_headers = 1;
    ImmediateResponse immediate_response = 7;
  }
  message HeadersResponse { CommonResponse response = 1; }
  message CommonResponse { HeaderMutation header_mutation = 2; }
  message HeaderMutation { repeated HeaderValueOption set_headers = 1; }
  message HeaderValueOption { HeaderValue header = 1; }
  message ImmediateResponse { HttpStatus status = 1; }
  message HttpStatus { int32 code = 1; }
`);

export interface HeaderValue {
  readonly key?: string;
  readonly value?: string;
  readonly rawValue?: Buffer;
}

export interface HttpHeaders {
  readonly headers: { readonly headers: readonly HeaderValue[] };
}

interface HttpBody {
  readonly body?: Buffer;
  readonly endOfStream?: boolean;
}

export interface Value {
  readonly stringValue?: string;
  readonly listValue?: { readonly values: readonly Value[] };
}

export interface Metadata {
  readonly filterMetadata: Record<string, { readonly fields: Record<string, Value> }>;
}

export interface ProcessingRequest {
  readonly requestHeaders?: HttpHeaders;
  readonly responseHeaders?: HttpHeaders;
  readonly requestBody?: HttpBody;
  readonly responseBody?: HttpBody;
  readonly metadataContext?: Metadata;
}

export interface ProcessingResponse {
  readonly requestHeaders?: {
    readonly response?: {
      readonly headerMutation?: {
        readonly setHeaders?: readonly { readonly header?: HeaderValue }[];
      };
    };
  };
  readonly immediateResponse?: { readonly status?: { readonly code?: number } };
}

export const PROCESS_PATH = "/envoy.service.ext_proc.v3.ExternalProcessor/Process";
export const REQUESTS = codecOf<ProcessingRequest>("ProcessingRequest");
export const RESPONSES = codecOf<ProcessingResponse>("ProcessingResponse");

interface Codec<Message> {
  encode(message: Message): Buffer;
  decode(bytes: Buffer): Message;
}

function codecOf<Message extends object>(name: string): Codec<Message> {
  const type = root.lookupType(name);
  return {
    encode: (message) => type.encode(message).finish() as Buffer,
    decode: (bytes) => type.toObject(type.decode(bytes)) as Message,
  };
}
