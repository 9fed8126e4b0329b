title: GLUE
description: Nine English sentence and sentence-pair tasks (Wang et al., 2019)

defaults:
  dataset: nyu-mll/glue
  id: idx
  metrics: accuracy
  protocols: [probe, prompt, head, finetune]

tasks:
  cola:
    description: Is the sentence grammatical?
    config: cola
    texts: sentence
    labels: [unacceptable, acceptable]
    metrics: mcc
    sizes: {train: 8551, validation: 1043, test: 1063}
    prompt:
      version: 1
      question: "{sentence}\nQuestion: Is this sentence grammatical?\nAnswer:"
      answers: [" no", " yes"]
    submission: {file: CoLA.tsv}
  sst2:
    description: Sentiment of a sentence from a film review
    config: sst2
    texts: sentence
    labels: [negative, positive]
    sizes: {train: 67349, validation: 872, test: 1821}
    prompt:
      version: 1
      question: "{sentence}\nQuestion: Is this review positive or negative?\nAnswer:"
      answers: [" negative", " positive"]
    submission: {file: SST-2.tsv}
  mrpc:
    description: Are two news sentences paraphrases?
    config: mrpc
    texts: [sentence1, sentence2]
    labels: [not_equivalent, equivalent]
    metrics: [accuracy, f1]
    sizes: {train: 3668, validation: 408, test: 1725}
    prompt:
      version: 1
      question: "First: {sentence1}\nSecond: {sentence2}\nQuestion: Do they say the same thing?\nAnswer:"
      answers: [" no", " yes"]
    submission: {file: MRPC.tsv}
  stsb:
    description: How similar are two sentences, from 0 to 5?
    config: stsb
    kind: graded
    texts: [sentence1, sentence2]
    metrics: [pearson, spearman]
    protocols: [probe, similarity, prompt, head, finetune]
    sizes: {train: 5749, validation: 1500, test: 1379}
    prompt:
      version: 1
      question: "First: {sentence1}\nSecond: {sentence2}\nQuestion: How alike are they in meaning, from 0 to 5?\nAnswer:"
      answers: [" 0", " 1", " 2", " 3", " 4", " 5"]
    submission: {file: STS-B.tsv, range: [0, 5]}
  qqp:
    description: Do two questions ask the same thing?
    config: qqp
    texts: [question1, question2]
    labels: [not_duplicate, duplicate]
    metrics: [accuracy, f1]
    sizes: {train: 363846, validation: 40430, test: 390965}
    prompt:
      version: 1
      question: "First: {question1}\nSecond: {question2}\nQuestion: Do they ask the same thing?\nAnswer:"
      answers: [" no", " yes"]
    submission: {file: QQP.tsv}
  mnli_matched: &mnli
    description: Inference, in the genres of the training data
    group: mnli
    config: mnli
    texts: [premise, hypothesis]
    labels: [entailment, neutral, contradiction]
    unit: premise
    split_names: {validation: validation_matched, test: test_matched}
    sizes: {train: 392702, validation: 9815, test: 9796}
    prompt:
      version: 1
      question: "{premise}\nQuestion: Does it follow that \"{hypothesis}\"? Yes, no or maybe?\nAnswer:"
      answers: [" yes", " maybe", " no"]
    submission: {file: MNLI-m.tsv, labels: &nli [entailment, neutral, contradiction]}
  mnli_mismatched:
    <<: *mnli
    description: Inference, in other genres
    split_names: {validation: validation_mismatched, test: test_mismatched}
    sizes: {train: 392702, validation: 9832, test: 9847}
    submission: {file: MNLI-mm.tsv, labels: *nli}
  qnli:
    description: Does the sentence answer the question?
    config: qnli
    texts: [question, sentence]
    labels: [entailment, not_entailment]
    unit: question
    sizes: {train: 104743, validation: 5463, test: 5463}
    prompt:
      version: 1
      question: "{question}\n{sentence}\nQuestion: Does the sentence answer the question?\nAnswer:"
      answers: [" yes", " no"]
    submission: {file: QNLI.tsv, labels: [entailment, not_entailment]}
  rte:
    description: Does one text entail the other?
    config: rte
    texts: [sentence1, sentence2]
    labels: [entailment, not_entailment]
    sizes: {train: 2490, validation: 277, test: 3000}
    prompt:
      version: 1
      question: "{sentence1}\nQuestion: Does it follow that \"{sentence2}\"? Yes or no?\nAnswer:"
      answers: [" yes", " no"]
    submission: {file: RTE.tsv, labels: [entailment, not_entailment]}
  wnli:
    description: Pronoun resolution, posed as inference
    config: wnli
    texts: [sentence1, sentence2]
    labels: [not_entailment, entailment]
    unit: sentence1  # most premises occur twice, with opposite labels
    sizes: {train: 635, validation: 71, test: 146}
    prompt:
      version: 1
      question: "{sentence1}\nQuestion: Does it follow that \"{sentence2}\"? Yes or no?\nAnswer:"
      answers: [" no", " yes"]
    submission: {file: WNLI.tsv}
  ax:
    <<: *mnli
    description: Unlabelled diagnostics, which only a submission needs
    group: null
    diagnostic: true
    by_name_only: true
    config: ax
    train_task: mnli_matched
    split: test
    split_names: {}
    sizes: {test: 1104}
    submission: {file: AX.tsv, labels: *nli}
