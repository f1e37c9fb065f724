"""`peer.py MODEL OUT SCHEME` is llm-compressor's data-free run. Prints the seconds that follow its imports."""

import sys
import time

from llmcompressor import model_free_ptq

model, out, scheme = sys.argv[1:]
start = time.perf_counter()
model_free_ptq(model, out, scheme=scheme, ignore=["model.embed_tokens", "lm_head"], device="cpu")
print(time.perf_counter() - start)
