# AllenAI's four English models. The first use downloads the two files whose URLs start with `source`.
elmo-small:
  description: ELMo, 256 wide
  adapter: elmo
  source: https://s3-us-west-2.amazonaws.com/allennlp/models/elmo/2x1024_128_2048cnn_1xhighway/elmo_2x1024_128_2048cnn_1xhighway_
elmo-medium:
  description: ELMo, 512 wide
  adapter: elmo
  source: https://s3-us-west-2.amazonaws.com/allennlp/models/elmo/2x2048_256_2048cnn_1xhighway/elmo_2x2048_256_2048cnn_1xhighway_
elmo:
  description: ELMo Original, 1,024 wide
  adapter: elmo
  source: https://s3-us-west-2.amazonaws.com/allennlp/models/elmo/2x4096_512_2048cnn_2xhighway/elmo_2x4096_512_2048cnn_2xhighway_
elmo-5.5b:
  description: ELMo Original, trained on 5.5 billion tokens
  adapter: elmo
  source: https://s3-us-west-2.amazonaws.com/allennlp/models/elmo/2x4096_512_2048cnn_2xhighway_5.5B/elmo_2x4096_512_2048cnn_2xhighway_5.5B_
