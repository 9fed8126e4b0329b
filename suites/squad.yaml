title: SQuAD
description: Finding a question's answer in a passage (Rajpurkar et al., 2016 and 2018)

defaults:
  kind: span
  texts: [question, context]
  answers: answers.text
  answer_starts: answers.answer_start
  id: id
  unit: context
  slice_by: row
  metrics: [exact_match, f1]
  protocols: [head, probe, prompt, finetune]

tasks:
  v1:
    description: SQuAD 1.1, where every question has an answer
    dataset: rajpurkar/squad
    sizes: {train: 87599, validation: 10570}
    prompt:
      version: 1
      intro: "Answer each question with words from its passage.\n\n"
      question: &question "Passage: {context}\nQuestion: {question}\nAnswer:"
  v2:
    description: SQuAD 2.0, where half of the questions have none
    dataset: rajpurkar/squad_v2
    unanswerable: true
    breakdowns: [has_answer_exact_match, has_answer_f1, no_answer_exact_match]
    sizes: {train: 130319, validation: 11873}
    prompt:
      version: 1
      intro: "Answer each question with words from its passage, or with \"unanswerable\".\n\n"
      question: *question
      no_answer: unanswerable
