import type { Config } from "../../proto/config/config.ts";
import { isHttpModel } from "../../proto/config/models.ts";
import type { EngineContext } from "../engines/context.ts";
import { httpEngine } from "../engines/http/engine.ts";
import { workerEngine } from "../engines/worker/engine.ts";
import { GatewayError } from "../errors.ts";
import { type Caller, mayUseModel, withModelRole } from "../identity/caller.ts";
import { Model } from "./model.ts";
import type { Purge } from "./replica.ts";

/** What became of purged state on one replica. */
export interface ReplicaPurge {
  readonly model: string;
  readonly replica: string;
  readonly state: "freed" | "unreachable";
  readonly freedBlocks?: number;
}

/** All the models of a config. */
export class Fleet {
  readonly models = new Map<string, Model>();
  #hasStarted = false;

  constructor(config: Config, deployment: Omit<EngineContext, "modelName">) {
    for (const [modelName, entry] of Object.entries(config.models)) {
      const log = deployment.log.child({ model: modelName });
      const callers = deployment.callers.map((caller) => withModelRole(caller, entry.role));
      const context = { ...deployment, modelName, callers, log };
      const engine = isHttpModel(entry) ? httpEngine(entry, context) : workerEngine(entry, context);
      this.models.set(modelName, new Model(engine, entry.role, context, config.limits));
    }
  }

  /** Every replica has had its first check and warm-up, and some model can serve. */
  get isReady(): boolean {
    return this.#hasStarted && [...this.models.values()].some((model) => model.canServe);
  }

  namesFor(caller: Caller): string[] {
    return [...this.models.keys()].filter((name) => mayUseModel(caller, name));
  }

  modelFor(caller: Caller, name: string): Model {
    const model = this.models.get(name);
    if (model !== undefined && mayUseModel(caller, name)) return model;
    const choices = `The models are: ${this.namesFor(caller).join(", ") || "none"}.`;
    const details = { param: "model" };
    throw model === undefined
      ? new GatewayError("model_not_found", `No model has this name. ${choices}`, details)
      : new GatewayError("model_not_allowed", `This caller may not use it. ${choices}`, details);
  }

  /** Asks each replica that can free blocks to do so. Never rejects. */
  purge(purge: Purge): Promise<ReplicaPurge[]> {
    const outcomes = [...this.models].flatMap(([model, { engine }]) =>
      engine.replicas.map(async (replica): Promise<ReplicaPurge> => {
        const freedBlocks = await replica.purge?.(purge).catch(() => undefined);
        const state = freedBlocks === undefined ? "unreachable" : "freed";
        return { model, replica: replica.name, state, freedBlocks };
      }),
    );
    return Promise.all(outcomes);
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
