import type { Config } from "../../proto/config/config.ts";
import type { DispatchLink } from "../guards/flow/dispatch-link.ts";
import type { Session } from "../guards/sessions/session-labels.ts";
import type { Endpoint } from "../pipeline/lifecycle.ts";
import { Approvals } from "./approvals/approvals.ts";
import { approvalRoutes } from "./approvals/routes.ts";
import { McpEndpoint } from "./endpoint.ts";
import { builtInsOf } from "./handles/built-ins.ts";
import { Handles } from "./handles/handles.ts";
import { LiveSessions } from "./live-sessions.ts";
import { hasOwnWords } from "./notices.ts";
import { type BrokerParts, type Host, revocationsOf } from "./parts.ts";
import { ResultFields } from "./result-fields.ts";
import { Catalog } from "./servers/catalog.ts";
import { signInRoute } from "./sign-in.ts";
import { byModelsNames } from "./tool-names.ts";
import { mcpWarnings } from "./warnings.ts";

/** All that the rest of the gateway sees of tool dispatch. It is loaded only if there are `mcpServers`. */
export class Broker implements DispatchLink {
  warnings: readonly string[] = [];
  readonly #parts: BrokerParts;
  #names: ReadonlyMap<string, string> = new Map();

  constructor(host: Host) {
    const { latest, records, clock, log, metrics, limits } = host;
    this.#parts = {
      ...host,
      liveSessions: new LiveSessions(records, clock, () => ({
        liveSessionMs: latest.config.mcp.liveSessionMs,
        sessionTtlMs: limits.sessionTtlMs,
      })),
      catalog: new Catalog(log, (server, count) => metrics.noteWithdrawnTools(server, count)),
      handles: new Handles(records, latest.config.mcp, clock),
      fields: new ResultFields(records, limits, clock),
      approvals: new Approvals(records, clock),
      builtIns: new Map(),
    };
    this.update(latest.config);
  }

  get callerRoutes(): Endpoint[] {
    return [new McpEndpoint(this.#parts), signInRoute(this.#parts)];
  }

  get adminRoutes(): Endpoint[] {
    return approvalRoutes(this.#parts);
  }

  /** Throws, and changes nothing, if the lock file is damaged. */
  update(config: Config): void {
    const warnings = [...mcpWarnings(config)];
    this.#parts.catalog.update(config);
    this.#parts.builtIns = builtInsOf(config.mcp);
    this.#names = byModelsNames([...this.#parts.catalog.names, ...this.#parts.builtIns.keys()]);
    this.warnings = warnings;
  }

  /** A purge has already made them unusable. This takes their text out of the store. */
  async deletePurged(tenant: string): Promise<void> {
    const { handles, approvals, fields, state, log } = this.#parts;
    try {
      const revocations = await revocationsOf(state);
      await handles.deletePurged(tenant, revocations);
      await approvals.deletePurged(tenant, revocations);
      await fields.deletePurged(tenant, revocations);
    } catch {
      log.warn(
        { tenant },
        "purged handles, approvals and fields stay in the store until they expire",
      );
    }
  }

  outages(): ReturnType<Catalog["outages"]> {
    return this.#parts.catalog.outages();
  }

  nameOf(modelName: string): string | undefined {
    return this.#names.get(modelName);
  }

  isNotice(resultText: string): boolean {
    return hasOwnWords(resultText);
  }

  async noteSession(session: Session): Promise<void> {
    await this.#parts.liveSessions.note(session, { hasModel: true });
  }

  close(): Promise<void> {
    this.#parts.approvals.close();
    return this.#parts.catalog.close();
  }
}
