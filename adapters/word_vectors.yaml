# gensim-data's English word vectors, under their gensim-data names. The first use downloads them.
word2vec-google-news-300:
  description: word2vec, trained on Google News
  adapter: word_vectors
  source: gensim-data:word2vec-google-news-300
fasttext-wiki-news-subwords-300:
  description: fastText, trained on Wikipedia and news; whole words only
  adapter: word_vectors
  source: gensim-data:fasttext-wiki-news-subwords-300
glove-wiki-gigaword-50:
  description: GloVe, trained on Wikipedia and Gigaword
  adapter: word_vectors
  source: gensim-data:glove-wiki-gigaword-50
glove-wiki-gigaword-100:
  description: GloVe, trained on Wikipedia and Gigaword
  adapter: word_vectors
  source: gensim-data:glove-wiki-gigaword-100
glove-wiki-gigaword-200:
  description: GloVe, trained on Wikipedia and Gigaword
  adapter: word_vectors
  source: gensim-data:glove-wiki-gigaword-200
glove-wiki-gigaword-300:
  description: GloVe, trained on Wikipedia and Gigaword
  adapter: word_vectors
  source: gensim-data:glove-wiki-gigaword-300
glove-twitter-25:
  description: GloVe, trained on tweets
  adapter: word_vectors
  source: gensim-data:glove-twitter-25
glove-twitter-50:
  description: GloVe, trained on tweets
  adapter: word_vectors
  source: gensim-data:glove-twitter-50
glove-twitter-100:
  description: GloVe, trained on tweets
  adapter: word_vectors
  source: gensim-data:glove-twitter-100
glove-twitter-200:
  description: GloVe, trained on tweets
  adapter: word_vectors
  source: gensim-data:glove-twitter-200
