bow:
  description: Word counts
  adapter: counts
ngrams:
  description: Counts of words and of pairs of words
  adapter: counts
  settings: {ngrams: 2}
tfidf:
  description: TF-IDF of words
  adapter: counts
  settings: {weighting: tfidf}
lsa:
  description: TF-IDF reduced to 200 dimensions by SVD
  adapter: counts
  settings: {weighting: tfidf, dim: 200}
nmf:
  description: TF-IDF factorised into 100 non-negative topics
  adapter: counts
  settings: {weighting: tfidf, topics: nmf, dim: 100, min_count: 2, stop_words: true}
plsa:
  description: Probabilistic LSA, with 100 topics
  adapter: counts
  settings: {topics: plsa, dim: 100, min_count: 2, stop_words: true}
lda:
  description: Latent Dirichlet allocation, with 100 topics
  adapter: counts
  settings: {topics: lda, dim: 100, min_count: 2, stop_words: true}
