"""From distilgpt2 to a published dictionary of its activations, with the run file that ``featcore init`` prints.

pip install '.[torch]' transformers
python examples/gpt2_activations.py

The text is a chapter of Python's manual. For more, save a file for each batch, and give ``init`` their folder.
The model and the report are then in runs/gpt2.
"""

import subprocess
from pydoc_data.topics import topics

import torch
from transformers import AutoModel, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", pad_token="<|endoftext|>", model_max_length=64)
model = AutoModel.from_pretrained("distilbert/distilgpt2", output_hidden_states=True).requires_grad_(False)
batch = tokenizer(topics["specialnames"].split("\n\n"), padding=True, truncation=True, return_tensors="pt")
tokens = [[tokenizer.decode(token) for token in sequence] for sequence in batch.input_ids]
torch.save({"hidden": model(**batch).hidden_states[3], "tokens": tokens, **batch}, "gpt2.pt")
subprocess.run("featcore init gpt2.pt > gpt2.toml && featcore run gpt2.toml", shell=True, check=True)
