"""Records greedy tokens from Hugging Face transformers, in fp32, for the parity tests.

Run from the repository's root after `npm run build`, with torch and transformers installed:

    python workers/testing/record_reference.py
"""

import json
import subprocess
import tempfile
from pathlib import Path

import torch
import transformers

HERE = Path(__file__).parent
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OUTPUT_TOKENS = 32

WRITE_TINY = """
const { writeTinyModel } = await import("./dist/workers/model/tiny.js");
await writeTinyModel(process.argv[1], JSON.parse(process.argv[2]));
"""


def chat(*turns, system=None):
    messages = [{"role": "system", "content": system}] if system else []
    for index, text in enumerate(turns):
        messages.append({"role": ["user", "assistant"][index % 2], "content": text})
    return messages


LOG = " ".join(f"On day {day} the pump moved {37 * day % 101} litres." for day in range(1, 41))
CONVERSATIONS = [
    chat("What is the capital of France?"),
    chat("Explain in two sentences why the sky is blue.", system="You are a patient teacher."),
    chat("Write a Python function that reverses a string."),
    chat("My name is Ada.", "Nice to meet you, Ada!", "Write a short poem with my name in it."),
    chat("Name a fruit.", "A pear.", "Another?", "A plum.", "Compare them.", system="Be exact."),
    chat("Où se trouve la tour Eiffel ? Répondez en français, s'il vous plaît."),
    chat("请用中文介绍一下北京。"),
    chat("Привет! 👋 Как дела?", "Хорошо, спасибо! 😊", "Расскажи о Москве."),
    chat("Tidy this:\r\n\tx  =  1,234.50 + 07\n\n\n   it's   done  \u00a0 ²"),
    chat(f"{LOG}\nSummarise this log."),
]


def greedy(model, prompt):
    """Runs on past the end token, so that every case has the same length."""
    tokens = list(prompt)
    for _ in range(OUTPUT_TOKENS):
        with torch.inference_mode():
            logits = model(torch.tensor([tokens]), logits_to_keep=1).logits
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def record(source, tokenizer, conversations):
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    cases = []
    for messages in conversations:
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        cases.append({"messages": messages, "prompt": prompt, "output": greedy(model, prompt)})
    return cases


def main():
    cases = {}
    # AutoTokenizer swaps tokenizer.json's pre-tokenizer for GPT-2's, and so loses this model's rule
    # for digits. This class follows the file, as the worker does.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(REAL_MODEL)
    cases[REAL_MODEL] = record(REAL_MODEL, tokenizer, CONVERSATIONS)
    for name, changes in json.loads((HERE / "tiny-variants.json").read_text()).items():
        with tempfile.TemporaryDirectory() as folder:
            command = ["node", "--input-type=module", "-e", WRITE_TINY, folder, json.dumps(changes)]
            subprocess.run(command, check=True)
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
            cases[name] = record(folder, tokenizer, [CONVERSATIONS[4], CONVERSATIONS[7]])

    recorded = {"transformers": transformers.__version__, "torch": torch.__version__, "cases": cases}
    text = json.dumps(recorded, ensure_ascii=False)
    (HERE.parent / "fixtures" / "transformers-greedy.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
