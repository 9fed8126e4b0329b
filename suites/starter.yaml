title: Starter
description: Four small human-labelled sets that come with gensim

defaults:
  split: all
  train_split: all

tasks:
  lee:
    description: Similarity of 50 news documents, pair by pair (Lee, Pincombe and Welsh, 2005)
    gensim:
      layout: similarity_matrix
      files: [lee.cor, similarities0-1.txt]
      background: lee_background.cor
      encoding: cp1252
    kind: graded
    texts: [text1, text2]
    pooled_texts: true
    metrics: pearson
    protocols: similarity
    sizes: {all: 1225}
  polarity:
    description: Sentiment of a 200-sentence sample of film reviews, cross-validated (Pang and Lee, 2005)
    gensim: {layout: labelled_lines, files: [pang_lee_polarity.cor], encoding: cp1252}
    texts: text
    labels: [neg, pos]
    metrics: accuracy
    sizes: {all: 200}
  wordsim353: &word_pairs
    description: Relatedness of word pairs (Finkelstein et al., 2002)
    gensim: {layout: word_pairs, files: [wordsim353.tsv]}
    kind: graded
    texts: [text1, text2]
    single_words: true
    metrics: spearman
    protocols: similarity
    sizes: {all: 353}
  simlex999:
    <<: *word_pairs
    description: Similarity, as against relatedness, of word pairs (Hill, Reichart and Korhonen, 2015)
    gensim: {layout: word_pairs, files: [simlex999.txt]}
    sizes: {all: 999}
