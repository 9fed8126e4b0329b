# `make leaderboard` runs this with an empty cache, so that encoding is timed, and writes leaderboard.md and its plots.
models:
  - tfidf
  - lsa
  - models/glove-10k.yaml
  - models/word2vec-brown.yaml
  - models/fasttext-brown.yaml
  - minilm
  - bert-base
  - gpt2
  - t5-small
tasks: [glue, superglue, squad, xnli, mmlu]
limit: 200
train_limit: 2000
