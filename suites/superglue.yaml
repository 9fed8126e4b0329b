title: SuperGLUE
description: Eight harder English tasks, and two sets of diagnostics (Wang et al., 2019)

defaults:
  dataset: aps/super_glue
  config: "{task}"
  id: idx
  metrics: accuracy
  protocols: [probe, prompt, head, finetune]

tasks:
  boolq:
    description: Yes-or-no questions about a passage
    texts: [question, passage]
    labels: ["False", "True"]
    sizes: {train: 9427, validation: 3270, test: 3245}
    prompt:
      version: 1
      question: "{passage}\nQuestion: {question}?\nAnswer:"
      answers: [" no", " yes"]
    submission: {file: BoolQ.jsonl, labels: ["false", "true"]}
  cb:
    description: Is the speaker committed to an embedded clause?
    texts: [premise, hypothesis]
    labels: [entailment, contradiction, neutral]
    metrics: [accuracy, macro_f1]
    sizes: {train: 250, validation: 56, test: 250}
    prompt:
      version: 1
      question: "{premise}\nQuestion: Does it follow that \"{hypothesis}\"? Yes, no or maybe?\nAnswer:"
      answers: [" yes", " no", " maybe"]
    submission: {file: CB.jsonl, labels: [entailment, contradiction, neutral]}
  copa:
    description: Which of two events is the cause, or the effect?
    kind: choice
    texts: "{premise} What was the {question}?"
    choices: [choice1, choice2]
    protocols: [probe, similarity, prompt, head, finetune]
    sizes: {train: 400, validation: 100, test: 500}
    prompt:
      version: 1
      question: "{premise}\nQuestion: What was the {question}?\nAnswer:"
    submission: {file: COPA.jsonl}
  multirc:
    description: Which of several answers to a question are right?
    texts: [paragraph, "{question} {answer}"]
    labels: ["False", "True"]
    id: idx.answer
    unit: idx.question
    metrics: [f1a, exact_match]
    sizes: {train: 27243, validation: 4848, test: 9693}
    prompt:
      version: 1
      question: "{paragraph}\nQuestion: {question}\nSuggested answer: {answer}\nIs it right?\nAnswer:"
      answers: [" no", " yes"]
    submission: {file: MultiRC.jsonl, nest: [idx.paragraph, idx.question]}
  record:
    description: Which entity of a news story fills the gap in a sentence?
    kind: choice
    texts: passage
    choices: entities
    cloze: [query, "@placeholder"]
    answers: answers
    id: idx.query
    unit: passage
    slice_by: row
    metrics: [exact_match, f1]
    protocols: [probe, similarity, prompt, head, finetune]
    sizes: {train: 100730, validation: 10000, test: 10000}
    prompt:
      version: 1
      question: "{passage}\n@highlight"  # the passage ends with a list of highlights, and the cloze sentence is its next item
      answer: "\n{choice}"
    submission: {file: ReCoRD.jsonl}
  rte: &rte
    description: Does one text entail the other?
    texts: [premise, hypothesis]
    labels: &entails [entailment, not_entailment]
    sizes: {train: 2490, validation: 277, test: 3000}
    prompt:
      version: 1
      question: "{premise}\nQuestion: Does it follow that \"{hypothesis}\"? Yes or no?\nAnswer:"
      answers: [" yes", " no"]
    submission: {file: RTE.jsonl, labels: *entails}
  wic:
    description: Does a word mean the same in two sentences?
    texts: [sentence1, sentence2]
    marks:
      - {text: sentence1, start: start1, end: end1}
      - {text: sentence2, start: start2, end: end2}
    labels: ["False", "True"]
    sizes: {train: 5428, validation: 638, test: 1400}
    prompt:
      version: 1
      question: "First: {sentence1}\nSecond: {sentence2}\nQuestion: Does \"{word}\" mean the same in both?\nAnswer:"
      answers: [" no", " yes"]
    submission: {file: WiC.jsonl, labels: ["false", "true"]}
  wsc:
    description: Does a pronoun refer to a given phrase?
    config: wsc.fixed
    texts: text
    marks:
      - {text: text, word: span1_index, phrase: span1_text}
      - {text: text, word: span2_index, phrase: span2_text}
    labels: ["False", "True"]
    unit: text
    slice_by: row
    sizes: {train: 554, validation: 104, test: 146}
    prompt:
      version: 1
      question: "{text}\nQuestion: Does \"{span2_text}\" refer to \"{span1_text}\"?\nAnswer:"
      answers: [" no", " yes"]
    submission: {file: WSC.jsonl, labels: ["False", "True"]}
  axb:
    <<: *rte
    description: Broad-coverage diagnostics, with the head that is trained on RTE
    diagnostic: true
    train_task: rte
    split: test
    column_names: {premise: sentence1, hypothesis: sentence2}
    metrics: mcc
    sizes: {test: 1104}
    submission: {file: AX-b.jsonl, labels: *entails}
  axg:
    <<: *rte
    description: Pairs that differ in a pronoun's gender, with the head that is trained on RTE
    diagnostic: true
    train_task: rte
    split: test
    unit_rows: 2
    breakdowns: gender_parity
    sizes: {test: 356}
    submission: {file: AX-g.jsonl, labels: *entails}
