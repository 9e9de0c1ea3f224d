"""Drives LiteLLM's SDK or pydantic-ai through a tool call, a count and an overflow.

python python_clients.py CLIENT API URL KEY
"""

import json
import sys

QUESTION = "What is the weather in Oslo?"
OVERFLOWING = "OVERFLOW"


def weather(city: str) -> str:
    """Looks up the weather."""
    return f"{city} is fine"


def with_litellm(api, url, key):
    import litellm

    provider = {"chat": "openai", "responses": "openai/responses", "messages": "anthropic"}[api]
    target = {"model": f"{provider}/m", "api_base": url, "api_key": key}
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    messages = [{"role": "user", "content": QUESTION}]

    message = litellm.completion(**target, messages=messages, tools=tools).choices[0].message
    call = message.tool_calls[0]
    result = weather(**json.loads(call.function.arguments))
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    options = {"stream": True, "stream_options": {"include_usage": True}}
    chunks = list(litellm.completion(**target, messages=messages, tools=tools, **options))
    reply = litellm.stream_chunk_builder(chunks)

    try:
        litellm.completion(**target, messages=[{"role": "user", "content": OVERFLOWING}])
        overflow = None
    except litellm.ContextWindowExceededError:
        overflow = "recognised"
    return {
        "text": reply.choices[0].message.content,
        "promptTokens": reply.usage.prompt_tokens,
        "counted": count_with_litellm(api, url, key),
        "overflow": overflow,
    }


def count_with_litellm(api, url, key):
    import asyncio
    import os

    import litellm

    if api == "chat":
        return None
    os.environ["ANTHROPIC_API_BASE"] = url
    model = "anthropic/m" if api == "messages" else "openai/m"
    messages = [{"role": "user", "content": QUESTION}]
    counting = litellm.acount_tokens(model=model, messages=messages, api_base=url, api_key=key)
    return asyncio.run(counting).total_tokens


def with_pydantic_ai(api, url, key):
    from pydantic_ai import Agent, ModelHTTPError, UsageLimitExceeded, UsageLimits
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if api == "messages":
        model = AnthropicModel("m", provider=AnthropicProvider(base_url=url, api_key=key))
    else:
        kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
        model = kind("m", provider=OpenAIProvider(base_url=f"{url}/v1", api_key=key))
    result = Agent(model, tools=[weather]).run_sync(QUESTION)

    counted = None
    if api != "chat":
        limits = UsageLimits(input_tokens_limit=1, count_tokens_before_request=True)
        try:
            Agent(model).run_sync(QUESTION, usage_limits=limits)
        except UsageLimitExceeded as error:
            counted = int(str(error).split("input_tokens=")[1].split(")")[0])

    try:
        Agent(model).run_sync(OVERFLOWING)
        overflow = None
    except ModelHTTPError as error:
        overflow = "recognised" if "context_length_exceeded" in str(error.body) else str(error)
    return {
        "text": result.output,
        "promptTokens": result.response.usage.input_tokens,
        "counted": counted,
        "overflow": overflow,
    }


if __name__ == "__main__":
    client, *target = sys.argv[1:]
    print(json.dumps({"litellm": with_litellm, "pydantic-ai": with_pydantic_ai}[client](*target)))
