title: XNLI
description: Inference in 15 languages, with one head trained on English (Conneau et al., 2018)

defaults:
  dataset: facebook/xnli
  config: "{task}"
  split: test
  train_config: en
  texts: [premise, hypothesis]
  labels: [entailment, neutral, contradiction]
  unit: premise
  metrics: accuracy
  sizes: {train: 392702, validation: 2490, test: 5010}
  protocols: [probe, prompt, head, finetune]
  prompt:  # in English for every language
    version: 1
    question: "{premise}\nQuestion: Does it follow that \"{hypothesis}\"? Yes, no or maybe?\nAnswer:"
    answers: [" yes", " maybe", " no"]

tasks:
  en: {description: English}
  fr: {description: French}
  es: {description: Spanish}
  de: {description: German}
  el: {description: Greek}
  bg: {description: Bulgarian}
  ru: {description: Russian}
  tr: {description: Turkish}
  ar: {description: Arabic}
  vi: {description: Vietnamese}
  th: {description: Thai}
  zh: {description: Chinese}
  hi: {description: Hindi}
  sw: {description: Swahili}
  ur: {description: Urdu}
