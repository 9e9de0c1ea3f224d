"""Does one task of task.ts with Python's openai, and reports to python.ts in lines of JSON."""

import json
import sys
from typing import Literal

import openai
from pydantic import BaseModel

job = json.loads(sys.argv[1])
client = openai.OpenAI(base_url=job["url"] + "/v1", api_key=job["apiKey"], max_retries=0)
conversation = [{"role": "user", "content": job["question"]}]
first_choice, second_choice = ("required", "none") if job.get("isForced") else ("auto", "auto")


class Verdict(BaseModel):
    isWarm: bool
    sky: Literal["clear", "grey"]


class Place(BaseModel):
    city: Literal["Oslo", "Lima"]


WEATHER = {"name": "weather", "parameters": Place.model_json_schema()}


def report(**fields):
    print(json.dumps(fields), flush=True)


def run_tool(arguments):
    report(call=json.loads(arguments))
    return input()


class Chat:
    api = client.chat.completions
    body = dict(model="m", messages=conversation, max_tokens=job["maxTokens"], temperature=0)

    def stream(self):
        with self.api.stream(**self.body) as events:
            return [event.delta for event in events if event.type == "content.delta" and event.delta]

    def structured(self):
        reply = self.api.parse(**self.body, response_format=Verdict)
        return reply.choices[0].message.parsed.model_dump()

    def turn(self, choice):
        body = dict(self.body, tools=[{"type": "function", "function": WEATHER}], tool_choice=choice)
        if not job.get("isStreamed"):
            return self.api.create(**body).choices[0].message
        with self.api.stream(**body) as events:
            # The final completion would raise for a reply that reaches its limit.
            return events.until_done().current_completion_snapshot.choices[0].message

    def use_tool(self):
        first = self.turn(first_choice)
        conversation.append(first)
        for call in first.tool_calls:
            result = run_tool(call.function.arguments)
            conversation.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return self.turn(second_choice).content


class Responses:
    api = client.responses
    body = dict(model="m", input=conversation, max_output_tokens=job["maxTokens"], temperature=0)

    def stream(self):
        with self.api.stream(**self.body) as events:
            return [event.delta for event in events if event.type == "response.output_text.delta"]

    def structured(self):
        return self.api.parse(**self.body, text_format=Verdict).output_parsed.model_dump()

    def turn(self, choice):
        body = dict(self.body, tools=[{"type": "function", **WEATHER}], tool_choice=choice)
        if not job.get("isStreamed"):
            return self.api.create(**body)
        with self.api.stream(**body) as events:
            return list(events)[-1].response

    def use_tool(self):
        output = self.turn(first_choice).output
        conversation.extend(output)
        for call in output:
            if call.type == "function_call":
                result = run_tool(call.arguments)
                conversation.append(
                    {"type": "function_call_output", "call_id": call.call_id, "output": result}
                )
        return self.turn(second_choice).output_text


try:
    driver = Chat() if job["api"] == "chat" else Responses()
    report(result=getattr(driver, job["task"])())
except openai.APIError as error:
    report(error=error.message)
