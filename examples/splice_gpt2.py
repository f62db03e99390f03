"""Splice a model into distilgpt2 after its third block, and report how much of the loss it recovers.

python examples/gpt2_activations.py
python examples/splice_gpt2.py runs/gpt2

The first command learns a small dictionary from one chapter of Python's manual. This one scores it on another.
"""

import sys
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import featcore as fc

NAME, BLOCK = "distilbert/distilgpt2", 2

Splice = Callable[[torch.Tensor], torch.Tensor]


@torch.no_grad()
def loss_with(splice: Splice, language_model: Any, batches: list[Any]) -> float:
    """Return the mean loss of a token, when all activations but the first token's go through ``splice``."""

    def hook(block: Any, inputs: Any, output: Any) -> Any:
        hidden = output[0] if isinstance(output, tuple) else output
        hidden[:, 1:] = splice(hidden[:, 1:])

    total, count = 0.0, 0
    with language_model.transformer.h[BLOCK].register_forward_hook(hook):
        for batch in batches:
            labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
            n_tokens = int(batch["attention_mask"][:, 1:].sum())
            total, count = total + n_tokens * float(language_model(**batch, labels=labels).loss), count + n_tokens
    return total / count


def main(path: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(NAME, pad_token="<|endoftext|>", model_max_length=64)
    language_model = AutoModelForCausalLM.from_pretrained(NAME)
    texts = topics["compound"].split("\n\n")[:64]
    batches = [tokenizer(texts, padding=True, truncation=True, return_tensors="pt")]

    splices = (lambda hidden: hidden), fc.load(path).to_torch(), torch.zeros_like
    intact, spliced, zeroed = (loss_with(splice, language_model, batches) for splice in splices)
    print(f"loss: {intact:.3f} intact, {spliced:.3f} spliced, {zeroed:.3f} with zeros")
    print(f"recovered: {(zeroed - spliced) / (zeroed - intact):.1%}")


if __name__ == "__main__":
    main(sys.argv[1])
