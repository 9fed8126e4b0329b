title: Lexical
description: Word similarity and analogies, from sets that come with gensim

defaults:
  split: all
  single_words: true
  protocols: similarity

tasks:
  wordsim353: &pairs
    description: Relatedness of word pairs (Finkelstein et al., 2002)
    gensim: {layout: word_pairs, files: [wordsim353.tsv]}
    kind: graded
    texts: [text1, text2]
    metrics: spearman
    breakdowns: [coverage, known_spearman, known_pearson]
    sizes: {all: 353}
  simlex999:
    <<: *pairs
    description: Similarity, as against relatedness, of word pairs (Hill, Reichart and Korhonen, 2015)
    gensim: {layout: word_pairs, files: [simlex999.txt]}
    sizes: {all: 999}
  analogies: &analogies
    description: word2vec's analogies (Mikolov et al., 2013), answered from the set's own 905 words
    gensim: {layout: analogies, files: [questions-words.txt]}
    kind: analogy
    texts: [text1, text2]
    answers: answers
    pooled_texts: true
    metrics: accuracy
    breakdowns: [coverage, known_accuracy]
    sizes: {all: 19544}
  analogies_open:
    <<: *analogies
    description: The same, answered from the model's own vocabulary, as in published results
    candidates: vocabulary
    diagnostic: true
