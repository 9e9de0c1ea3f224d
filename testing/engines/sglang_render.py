"""Takes chat requests through SGLang's own rendering, and says what its caches keep of them.

    sglang-python sglang_render.py '{"CASE": [BODY, ...], ...}'

The test model has no vision, so SGLang is only told that it is multimodal. Each case starts with
empty caches, and runs under the model's Jinja template and under one of SGLang's Python templates.
"""

import json
import os
import sys
from types import SimpleNamespace

import sglang_without_kernels  # noqa: F401 (it must come before SGLang)

# isort: split
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.entrypoints.openai import parallel_prompt_encode
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.parser.template_manager import TemplateManager
from sglang.srt.runtime_context import publish
from sglang.srt.server_args import prepare_server_args
from transformers import AutoTokenizer

MODEL = os.environ["KVFENCE_TEST_MODEL"]


def render(arguments, template, bodies):
    manager = SimpleNamespace(
        tokenizer=AutoTokenizer.from_pretrained(MODEL),
        model_config=ModelConfig.from_server_args(arguments),
        server_args=arguments,
        model_path=MODEL,
        served_model_name="m",
        processor=None,
        mm_processor=None,
        config_value=lambda name: getattr(arguments, name),
    )
    templates = TemplateManager()
    templates.load_chat_template(manager, template, MODEL)
    chat = OpenAIServingChat(manager, templates)
    segments = parallel_prompt_encode._segment_encoder_for(manager.tokenizer).cache
    outcomes = []
    for body in bodies:
        chat_count = len(chat._chat_template_cache)
        tokens = chat._process_messages(ChatCompletionRequest(**body), True).prompt_ids
        is_hit = len(chat._chat_template_cache) == chat_count
        outcomes.append({"tokens": tokens, "isHit": is_hit, "keepsMessages": bool(segments)})
    return outcomes


def main():
    arguments = prepare_server_args([f"--model-path={MODEL}", "--device=cpu"])
    arguments.resolve_once()
    publish(arguments, role="tokenizer")
    cases = json.loads(sys.argv[1])
    outcomes = {
        kind: {name: render(arguments, template, bodies) for name, bodies in cases.items()}
        for kind, template in {"jinja": None, "python": "glm-5.3"}.items()
    }
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()
