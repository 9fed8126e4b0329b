word2vec:
  description: Skip-gram, or CBOW with cbow=true, trained on the spot
  adapter: trained_vectors
  source: word2vec
fasttext:
  description: fastText, trained on the spot
  adapter: trained_vectors
  source: fasttext
glove:
  description: GloVe, trained on the spot
  adapter: trained_vectors
  source: glove
nnlm:
  description: Bengio's feed-forward language model, trained on the spot
  adapter: trained_vectors
  source: nnlm
