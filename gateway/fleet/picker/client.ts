import { type ChannelCredentials, Client, credentials } from "@grpc/grpc-js";
import { readTextFile } from "../../../proto/input/text-file.ts";
import { PROCESS_PATH, REQUESTS, RESPONSES } from "../../../proto/picker/ext-proc.ts";
import type { Clock } from "../../core/clock.ts";
import { Exchange, type Question } from "./exchange.ts";

/** A connection to an endpoint picker, made at the first question. */
export class PickerClient {
  readonly #target: string;
  readonly #security: ChannelCredentials;
  readonly #clock: Clock;
  #client: Client | undefined;

  constructor(url: string, caFile: string | undefined, clock: Clock) {
    const [scheme, target = ""] = url.split("://");
    const authority = caFile === undefined ? undefined : Buffer.from(readTextFile(caFile));
    this.#target = target;
    this.#security =
      scheme === "grpcs" ? credentials.createSsl(authority) : credentials.createInsecure();
    this.#clock = clock;
  }

  ask(question: Question): Exchange {
    this.#client ??= new Client(this.#target, this.#security, {
      "grpc.enable_http_proxy": 0,
      "grpc.enable_retries": 0,
      "grpc.enable_channelz": 0,
      "grpc.service_config_disable_resolution": 1,
      // A shared pool would hand back the very connection that `disconnect` gave up on.
      "grpc.use_local_subchannel_pool": 1,
    });
    const stream = this.#client.makeBidiStreamRequest(
      PROCESS_PATH,
      REQUESTS.encode,
      RESPONSES.decode,
    );
    return new Exchange(stream, question, this.#clock);
  }

  /** Streams that are open go on. The next question looks the name up and connects afresh. */
  disconnect(): void {
    this.#client?.close();
    this.#client = undefined;
  }
}
