"""Writes scores.json, by batch size, with lm-evaluation-harness: score_choices.py TOKENIZER URL"""

import json
import sys
from pathlib import Path

import lm_eval

QUESTIONS = [
    ("Which of these is a colour?", ["table", "green", "running", "seven"], 1),
    ("What do bees make?", ["honey", "steel", "paper clips", "thunder"], 0),
    ("How many legs has a spider?", ["2", "4", "6", "8"], 3),
    ("What is the capital of Japan?", ["Zürich", "São Paulo", "東京", "Oslo"], 2),
    ("Ice is water that has", ["boiled", "frozen", "burned", "rusted away"], 1),
    ("Which of these can fly?", ["a trout", "a mole", "an owl 🦉", "a slug"], 2),
    ("What is 3 times 4?", ["7", "12", "34", "1"], 1),
    ("The sun rises in the", ["east", "west", "cellar", "evening"], 0),
]
# Long enough to fill blocks of the engine's cache, which scoring must then not read.
DESCRIPTION = "Answer each of these questions about everyday things with care. " * 30


def score(tokenizer: str, batch_size: int, url: str) -> dict[str, object]:
    task = {
        "task": "everyday",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "questions.json"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "description": DESCRIPTION,
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    outcome = lm_eval.simple_evaluate(
        model="local-completions",
        model_args={"model": "m", "tokenizer": tokenizer, "base_url": url},
        tasks=[task],
        batch_size=batch_size,
        bootstrap_iters=0,
    )
    results = outcome["results"]["everyday"]
    answers = [
        each for sample in outcome["samples"]["everyday"] for each in sample["filtered_resps"]
    ]
    return {"accuracies": [results["acc,none"], results["acc_norm,none"]], "answers": answers}


rows = [
    {"question": text, "choices": choices, "answer": right} for text, choices, right in QUESTIONS
]
Path("questions.json").write_text(json.dumps(rows))
scores = {size: score(sys.argv[1], size, sys.argv[2]) for size in (1, 8)}
Path("scores.json").write_text(json.dumps(scores))
