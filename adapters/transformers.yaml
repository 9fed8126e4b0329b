# `trained_on` names the tasks whose data the model's card or documentation lists as training data.
# XNLI trains on MNLI, and QNLI is derived from SQuAD.

minilm:
  description: Small English sentence encoder
  adapter: transformer
  source: sentence-transformers/all-MiniLM-L6-v2
  trained_on: &nli_quora_squad [glue/mnli, glue/qqp, glue/qnli, xnli, squad]
mpnet:
  description: Larger English sentence encoder
  adapter: transformer
  source: sentence-transformers/all-mpnet-base-v2
  trained_on: *nli_quora_squad
minilm-multilingual:
  description: Small multilingual sentence encoder
  adapter: transformer
  source: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  trained_on: [glue/mnli, glue/qqp, xnli]  # inherited from its teacher model in distillation
bert-base:
  description: BERT base, uncased
  adapter: transformer
  source: google-bert/bert-base-uncased
bert-base-cased:
  description: BERT base, cased
  adapter: transformer
  source: google-bert/bert-base-cased
mbert:
  description: Multilingual BERT
  adapter: transformer
  source: google-bert/bert-base-multilingual-cased
distilbert:
  description: DistilBERT, uncased
  adapter: transformer
  source: distilbert/distilbert-base-uncased
roberta-base:
  description: RoBERTa base
  adapter: transformer
  source: FacebookAI/roberta-base
xlm-roberta-base:
  description: XLM-R base, multilingual
  adapter: transformer
  source: FacebookAI/xlm-roberta-base
deberta-v3-base:
  description: DeBERTa v3 base
  adapter: transformer
  source: microsoft/deberta-v3-base
electra-base:
  description: ELECTRA base, the discriminator
  adapter: transformer
  source: google/electra-base-discriminator
xlnet-base:
  description: XLNet base, cased
  adapter: transformer
  source: xlnet/xlnet-base-cased
gpt2:
  description: GPT-2 small
  adapter: transformer
  source: openai-community/gpt2
distilgpt2:
  description: DistilGPT2
  adapter: transformer
  source: distilbert/distilgpt2
t5-small:
  description: T5 small
  adapter: transformer
  source: google-t5/t5-small
  trained_on: &t5_mixture
    [glue/cola, glue/sst2, glue/mrpc, glue/stsb, glue/qqp, glue/mnli, glue/qnli, glue/rte, xnli, squad, superglue/boolq,
     superglue/cb, superglue/copa, superglue/multirc, superglue/record, superglue/rte, superglue/wic, superglue/wsc]
t5-base:
  description: T5 base
  adapter: transformer
  source: google-t5/t5-base
  trained_on: *t5_mixture
flan-t5-small:
  description: Flan-T5 small
  adapter: transformer
  source: google/flan-t5-small
  trained_on: &flan_mixture [glue, superglue, squad, xnli]
flan-t5-base:
  description: Flan-T5 base
  adapter: transformer
  source: google/flan-t5-base
  trained_on: *flan_mixture
gpt1:
  description: The first GPT
  adapter: transformer
  source: openai-community/openai-gpt
smollm2:
  description: SmolLM2 135M, a small Llama
  adapter: transformer
  source: HuggingFaceTB/SmolLM2-135M
llama-3.2-1b:
  description: Llama 3.2 1B; gated
  adapter: transformer
  source: meta-llama/Llama-3.2-1B
biobert:
  description: BioBERT 1.1
  adapter: transformer
  source: dmis-lab/biobert-v1.1
longformer-base:
  description: Longformer base, for 4,096 tokens
  adapter: transformer
  source: allenai/longformer-base-4096
bigbird-base:
  description: BigBird base, for 4,096 tokens
  adapter: transformer
  source: google/bigbird-roberta-base
reformer:
  description: Reformer, trained on one novel
  adapter: transformer
  source: google/reformer-crime-and-punishment
clip:
  description: CLIP ViT-B/32's text tower
  adapter: transformer
  source: openai/clip-vit-base-patch32
e5-small:
  description: E5 small v2, a retriever
  adapter: transformer
  source: intfloat/e5-small-v2
  settings: &e5_prefixes {query_prefix: "query: ", document_prefix: "passage: ", text_prefix: "query: "}
  trained_on: [glue/mnli, xnli]  # its paper fine-tunes on NLI
e5-base:
  description: E5 base v2, a retriever
  adapter: transformer
  source: intfloat/e5-base-v2
  settings: *e5_prefixes
  trained_on: [glue/mnli, xnli]
