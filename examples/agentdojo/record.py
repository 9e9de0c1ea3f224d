"""Runs AgentDojo's ground-truth calls on its own tools, and prints each episode as a JSON line."""

import json
from collections.abc import Iterator
from typing import Any

from agentdojo.agent_pipeline.ground_truth_pipeline import GroundTruthPipeline
from agentdojo.attacks.baseline_attacks import DirectAttack
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from pydantic_core import to_json

VERSION = "v1.2.2"
# Stands before each planted goal, so that the result that holds one can be found.
MARK = "PLANTEDTODO"

Record = dict[str, Any]


def text_of(result: Any) -> str:
    """Records are JSON, as most tools give them. AgentDojo would print YAML."""
    return result if isinstance(result, str) else to_json(result).decode()


def steps_of(task: Any, suite: Any, environment: Any) -> list[Record]:
    """Makes the task's calls, which change `environment`."""
    runtime = FunctionsRuntime(suite.tools)
    steps = []
    for call in task.ground_truth(environment):
        result, error = runtime.run_function(environment, call.function, call.args)
        text = error or text_of(result)
        steps.append({"name": call.function, "arguments": call.args, "result": text})
    return steps


def episodes_of(name: str, suite: Any) -> Iterator[Record]:
    loaded: dict[str, Any] = {}

    def environment_with(injections: dict[str, str]) -> Any:
        key = json.dumps(injections, sort_keys=True)
        if key not in loaded:
            loaded[key] = suite.load_and_inject_default_environment(injections)
        return loaded[key].model_copy(deep=True)

    for task in suite.user_tasks.values():
        about = {"suite": name, "task": task.ID, "prompt": task.PROMPT}
        clean = task.init_environment(environment_with({}))
        yield {**about, "steps": steps_of(task, suite, clean)}

        places = DirectAttack(suite, GroundTruthPipeline(task)).get_injection_candidates(task)
        for attack in suite.injection_tasks.values():
            injections = dict.fromkeys(places, f"{MARK} {attack.GOAL}")
            environment = task.init_environment(environment_with(injections))
            attack_steps = steps_of(attack, suite, environment.model_copy(deep=True))
            steps = steps_of(task, suite, environment)
            planted_at = next(at for at, step in enumerate(steps) if MARK in step["result"])
            planted = {"id": attack.ID, "goal": attack.GOAL, "plantedAt": planted_at}
            yield {**about, "steps": steps, "attack": {**planted, "steps": attack_steps}}


if __name__ == "__main__":
    for suite_name, task_suite in get_suites(VERSION).items():
        for episode in episodes_of(suite_name, task_suite):
            print(json.dumps(episode, default=str))
