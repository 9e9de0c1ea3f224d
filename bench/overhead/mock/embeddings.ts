import type { ServerResponse } from "node:http";
import { Readable } from "node:stream";

/** Answers with the same vector for each input, as fast as the gateway reads. */
export function embedder(length: number): (body: Buffer, response: ServerResponse) => void {
  const floats = Float32Array.from({ length }, (_, index) => Math.sin(index) / 10);
  const packed = JSON.stringify(Buffer.from(floats.buffer).toString("base64"));
  const numbers = JSON.stringify([...floats]);

  function* piecesOf(count: number, vector: string): Generator<string> {
    yield `{"usage":{"prompt_tokens":${count}},"data":[`;
    for (let index = 0; index < count; index++) {
      yield `${index > 0 ? "," : ""}{"index":${index},"embedding":${vector}}`;
    }
    yield "]}";
  }

  return (body, response) => {
    const { input, encoding_format: encoding } = JSON.parse(body.toString());
    Readable.from(piecesOf(input.length, encoding === "base64" ? packed : numbers)).pipe(response);
  };
}
