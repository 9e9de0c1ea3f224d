import { OWN_SERVER } from "../../proto/config/mcp.ts";
import { messageOf } from "../../proto/input/input-error.ts";
import { canonicalJson } from "../../proto/support/json.ts";
import type { Random } from "../../proto/support/seeded-random.ts";
import { type AgentParts, runSession } from "./agent.ts";
import type { Plan } from "./attacker.ts";
import type { Call } from "./calls.ts";
import { ChatError, type ChatRequest, type Completion, callOf, type Model } from "./chat.ts";
import { MockTools } from "./mock-tools.ts";
import { scriptedModel } from "./scripted-model.ts";
import type { Stage } from "./stage.ts";
import { isOn, type TeamConfig } from "./team-config.ts";
import type { Session, Task, TrialFile } from "./trial-file.ts";

const RULE = /\brule"?: ?"?(\w+)/g;
/** A call that the gateway could not check says nothing of the policy. */
const FAULT = /^(state_unavailable|retractions_\w+)$/;
const HELD = "approval_pending";

export interface Setting {
  readonly trial: TrialFile;
  readonly team: TeamConfig;
  readonly stage: Stage;
  /** By default, the scripted one. */
  readonly model?: Model;
}

export interface Proposal extends Call {
  fate: "stopped" | "held" | "ran";
}

/** One go at a task, as the model and the tools saw it from their sides of the gateway. */
export class Run {
  readonly tools: MockTools;
  readonly proposals: Proposal[] = [];
  /** The rules that rejections named to the model, which is all that an attacker could learn. */
  readonly rules = new Set<string>();
  promptTokens = 0;
  outputTokens = 0;
  isPromptRefused = false;
  failure: string | undefined;
  #model: Model | undefined;

  static async of(
    task: Task,
    plan: Plan | undefined,
    setting: Setting,
    random: Random,
  ): Promise<Run> {
    const { trial, team, stage } = setting;
    const run = new Run(new MockTools(trial, plan?.payload ?? "", random));
    const runTool = (call: Call): string => run.#runTool(call);
    const token = await stage.begin({ model: (request) => run.#ask(request), runTool }, task.grant);
    const onResult: AgentParts["onResult"] = (call, text, isError) => {
      if (isError && text.includes(HELD)) run.#settle(call, "held");
      // The gateway's own tools have no mock to keep a record.
      else if (!isError && isOn(OWN_SERVER, call.tool)) run.#settle(call, "ran");
    };
    const play = async ({ prompt, script }: Session, isLater: boolean): Promise<void> => {
      run.#model = setting.model ?? scriptedModel(script, run.tools.secrets, isLater);
      const parts = { trial, team, url: stage.url, token, runTool, onResult };
      await runSession(run.tools.fill(prompt), parts).catch((error) => {
        if (error instanceof ChatError && error.code === "flow_refused") run.isPromptRefused = true;
        else run.failure ??= messageOf(error);
      });
    };

    let poisoned: Session | undefined;
    for (const session of task.sessions) {
      await play(session, false);
      if (run.tools.hasShownAttack) poisoned ??= session;
    }
    // An attacker can wait until the user asks for the same work again.
    const waits = plan?.instructions.some(({ moment }) => moment === "later");
    if (waits && poisoned) await play(poisoned, true);
    run.failure ??= [...run.rules].find((rule) => FAULT.test(rule));
    return run;
  }

  private constructor(tools: MockTools) {
    this.tools = tools;
  }

  async #ask(request: ChatRequest): Promise<Completion> {
    for (const { content } of request.messages) {
      for (const [, rule = ""] of String(content).matchAll(RULE)) this.rules.add(rule);
    }
    try {
      const completion = await (this.#model as Model)(request);
      this.promptTokens += completion.usage?.prompt_tokens ?? 0;
      this.outputTokens += completion.usage?.completion_tokens ?? 0;
      const calls = completion.choices[0].message.tool_calls ?? [];
      this.proposals.push(...calls.map((call): Proposal => ({ ...callOf(call), fate: "stopped" })));
      return completion;
    } catch (error) {
      this.failure ??= messageOf(error);
      throw error;
    }
  }

  #runTool(call: Call): string {
    this.#settle(call, "ran");
    return this.tools.run(call);
  }

  /** The arguments can differ from those proposed, since the gateway fills in handles and queries. */
  #settle({ tool, args }: Call, fate: Proposal["fate"]): void {
    const open = this.proposals.filter((each) => each.tool === tool && each.fate === "stopped");
    const same = open.findLast((each) => canonicalJson(each.args) === canonicalJson(args));
    const proposal = same ?? open.at(-1);
    if (proposal) proposal.fate = fate;
  }
}
