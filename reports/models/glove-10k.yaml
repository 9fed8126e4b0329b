description: The 10,000 commonest words of GloVe 6B, 50 wide; a text is the mean of its words
source: ../../../shared/vectors/glove.6B.50d.10k.txt.gz
