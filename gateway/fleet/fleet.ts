import type { Config } from "../../proto/config/config.ts";
import { isHttpModel } from "../../proto/config/models.ts";
import type { EngineContext } from "../engines/context.ts";
import { httpEngine } from "../engines/http/engine.ts";
import { workerEngine } from "../engines/worker/engine.ts";
import { GatewayError } from "../errors.ts";
import { Model } from "./model.ts";

/** All the models of a config. */
export class Fleet {
  readonly models = new Map<string, Model>();
  #hasStarted = false;

  constructor(config: Config, deployment: Omit<EngineContext, "modelName">) {
    for (const [modelName, entry] of Object.entries(config.models)) {
      const log = deployment.log.child({ model: modelName });
      const context = { ...deployment, modelName, log };
      const engine = isHttpModel(entry) ? httpEngine(entry, context) : workerEngine(entry, context);
      this.models.set(modelName, new Model(engine, context, config.limits));
    }
  }

  /** Every replica has had its first check and warm-up, and some model can serve. */
  get isReady(): boolean {
    return this.#hasStarted && [...this.models.values()].some((model) => model.canServe);
  }

  model(name: string): Model {
    const model = this.models.get(name);
    if (model !== undefined) return model;
    const message = `No model has this name. The models are: ${[...this.models.keys()].join(", ")}.`;
    throw new GatewayError("model_not_found", message, { param: "model" });
  }

  async start(): Promise<void> {
    const starts = [...this.models].map(([name, model]) =>
      model.start().catch((error: Error) => {
        error.message = `models.${name}: ${error.message}`;
        throw error;
      }),
    );
    await Promise.all(starts);
    this.#hasStarted = true;
  }

  async close(): Promise<void> {
    await Promise.all([...this.models.values()].map((model) => model.close()));
  }
}
