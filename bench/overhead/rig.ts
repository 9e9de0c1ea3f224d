import {
  type GatewayOptions,
  type GatewayProcess,
  startGatewayProcess,
} from "../gateway-process.ts";
import { type ChildServer, startChildServer } from "./child-server.ts";
import { MODEL, type MockSettings } from "./mock/settings.ts";
import { PUBLIC_PROMPT } from "./workload.ts";

type Launch = Pick<GatewayOptions, "nodeFlags" | "cli">;

export interface GatewayVariant extends Launch {
  /** Of several mocks. */
  readonly urls?: readonly string[];
  readonly plugin?: "required" | "off";
  readonly publicMode?: "marker" | "copy";
  readonly maxRunningRequests?: number;
}

/** The processes of one run. */
export class Rig {
  readonly #started: { stop(): Promise<void> }[] = [];

  /** Whatever `work` starts has ended by the time this settles. */
  static async run<Result>(work: (rig: Rig) => Promise<Result>): Promise<Result> {
    const rig = new Rig();
    try {
      return await work(rig);
    } finally {
      for (const part of rig.#started.toReversed()) await part.stop();
    }
  }

  own<Part extends { stop(): Promise<void> }>(part: Part): Part {
    this.#started.push(part);
    return part;
  }

  async startMock(settings: MockSettings): Promise<ChildServer> {
    return this.own(await startChildServer("#mock-engine", JSON.stringify(settings)));
  }

  async startBareProxy(mock: ChildServer): Promise<ChildServer> {
    return this.own(await startChildServer("#bare-proxy", mock.url));
  }

  /** A gateway in front of one mock. */
  startGateway(
    mock: ChildServer,
    config: object,
    { nodeFlags, cli, ...settings }: GatewayVariant = {},
  ): Promise<GatewayProcess> {
    const models = { [MODEL]: { engine: "vllm", urls: [mock.url], ...settings } };
    return this.startGatewayWith({ models, ...config }, { nodeFlags, cli });
  }

  /** A gateway as an operator would run it: probes, metrics and the decision log are all on. */
  async startGatewayWith(
    config: { readonly secret?: string; readonly [key: string]: unknown },
    launch?: Launch,
  ): Promise<GatewayProcess> {
    const publicPrompts = { assistant: { text: PUBLIC_PROMPT } };
    const options = { logsDecisions: true, ...launch, secret: config.secret };
    return this.own(await startGatewayProcess({ publicPrompts, ...config }, options));
  }
}
