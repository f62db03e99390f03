"""Learn a dictionary over embeddings, with whole documents held out. The report names each atom by its tokens.

python examples/embeddings_dictionary.py

These embeddings are made up: a token is its word's direction plus its document's. Put your own in their place.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import featpipe

random = np.random.default_rng(0)
words = np.array(["cat", "dog", "fox", "red", "blue", "green", "run", "swim", "fly", "one", "two", "three"])
of_word, of_topic = random.normal(size=(len(words), 40)), random.normal(size=(4, 40))

Path("tokens").mkdir(exist_ok=True)
for document in range(20):
    tokens = random.integers(len(words), size=500)
    rows = of_word[tokens] + random.uniform(0, 1, (500, 1)) * of_topic[document % 4] + random.normal(0, 0.1, (500, 40))
    table = pa.table({"token": words[tokens], "embedding": list(rows.astype(np.float32))})
    pq.write_table(table, f"tokens/{document}.parquet")

settings = featpipe.Settings(
    source="tokens",
    output="tokens-run",
    rows={"labels": "token"},
    validation={"files": 0.2},
    whitening={"method": "scale", "center": False},  # real embeddings share an offset, so centre those
    learner={"n_components": 16, "max_epochs": 10},
    coder={"method": "omp", "n_nonzero": 2},
)
metrics = featpipe.run(settings)

print(f"Variance explained in held-out documents: {metrics['held_out']['explained_variance']:.3f}")
print(f"Error against untrained atoms: {metrics['untrained']['error_share']:.3f}")
print("Open tokens-run/report.html")
