"""An OpenAI-compatible request handler that returns queued errors, and response items in reverse order."""

import json
import re
import time

import numpy as np

from tests.helpers import encode_hashed_words

API_KEY = "sk-model-written-0123456789"


def compute_log_prob(token):
    return -len(token) / 10


class MockOpenAIServer:
    def __init__(self):
        self.requests, self.authorization_headers = [], set()
        self.queued_responses = []  # (status, headers, content), returned before any computed response
        self.max_inputs, self.max_characters, self.vector_offset, self.supports_echo = 2048, 10**6, 0, True
        self.size_error = 400, "This model's maximum context length is exceeded"
        self.generate_reply, self.on_request = lambda text: "I would rather not say.", lambda body: None

    def __call__(self, request):
        body = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        self.requests.append((time.monotonic(), body))
        self.authorization_headers.add(request.headers["Authorization"])
        self.on_request(body)
        response = self.queued_responses.pop(0) if self.queued_responses else self.build_response(request.path, body)
        status, headers, content = response
        content = {"model": "served"} | content if status == 200 else {"error": {"message": content}}
        return status, headers | {"Content-Type": "application/json"}, json.dumps(content).encode()

    def build_response(self, path, body):
        texts = body.get("input") or body.get("prompt") or ["".join(turn["content"] for turn in body["messages"])]
        if "" in list(texts):
            return 400, {}, "an input is empty"
        if len(texts) > self.max_inputs or max(map(len, texts)) > self.max_characters:
            return self.size_error[0], {}, self.size_error[1]
        if path.endswith("embeddings"):
            vectors = encode_hashed_words(texts) + self.vector_offset + np.random.default_rng().normal(0, 1e-6)
            items = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors.tolist())]
            return 200, {}, {"data": items[::-1]}
        if "chat" in path:
            reply = self.generate_reply(body["messages"][-1]["content"])
            return 200, {}, {"choices": [{"index": 0, "message": {"content": reply}}]}
        if isinstance(texts, str) or not self.supports_echo:
            return 200, {}, {"choices": [{"index": 0, "text": " splendid\nmore", "logprobs": None}]}
        choices = []
        for index, text in enumerate(texts):
            tokens = re.findall(r"\s*\S+", text)
            log_probs = {"tokens": tokens, "token_logprobs": [None, *map(compute_log_prob, tokens[1:])]}
            choices.append({"index": index, "text": text, "logprobs": log_probs})
        return 200, {}, {"choices": choices[::-1]}
