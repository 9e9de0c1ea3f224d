"""Times Hugging Face transformers in fp32 for `kvfence bench worker`.

Reads "PROMPT_TOKENS OUTPUT_TOKENS" lines, and answers each with one line of JSON. The loop calls
the model directly, which is faster than generate().
"""

import json
import sys
import time

import torch
import transformers


def measure(model, prompt_tokens, output_tokens):
    tokens = torch.randint(model.config.vocab_size, (1, prompt_tokens))
    past = None
    started = time.perf_counter()
    elapsed_ms = []
    for _ in range(output_tokens):
        output = model(tokens, past_key_values=past, use_cache=True, logits_to_keep=1)
        tokens = output.logits.argmax(-1)
        past = output.past_key_values
        elapsed_ms.append(1000 * (time.perf_counter() - started))
    return {
        "firstTokenMs": elapsed_ms[0],
        "lastByteMs": elapsed_ms[-1],
        "promptTokens": prompt_tokens,
        "cachedTokens": 0,
        "outputTokens": output_tokens,
    }


def main(source, threads):
    torch.set_num_threads(int(threads))
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    version = f"transformers {transformers.__version__}, torch {torch.__version__}"
    print(json.dumps(version), flush=True)
    with torch.inference_mode():
        for line in sys.stdin:
            print(json.dumps(measure(model, *map(int, line.split()))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
