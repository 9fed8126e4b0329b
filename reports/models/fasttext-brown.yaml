description: fastText with subwords, 100 wide, trained on the Brown corpus of a million words; a text is the mean of its words
source: fasttext
settings: {corpus: ../../../shared/raw/corpus/brown.txt.gz}
