"""Embeds texts with LlamaIndex, and prints the vectors as JSON.

python llama_index_embeddings.py URL KEY TEXT...
"""

import json
import sys

from llama_index.embeddings.openai_like import OpenAILikeEmbedding

url, key, *texts = sys.argv[1:]
model = OpenAILikeEmbedding(model_name="m", api_base=f"{url}/v1", api_key=key, max_retries=0)
print(json.dumps(model.get_text_embedding_batch(texts)))
