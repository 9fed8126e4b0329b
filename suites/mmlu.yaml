title: MMLU
description: Four-way questions on 57 subjects, in their authors' four categories (Hendrycks et al., 2021)
average: rows

defaults:
  dataset: cais/mmlu
  config: "{task}"
  split: test
  kind: choice
  texts: question
  choices: choices
  label: answer
  metrics: accuracy
  protocols: [prompt, similarity]
  prompt:  # the benchmark's standard prompt
    version: 1
    intro: "The following are multiple choice questions (with answers) about {topic}.\n\n"
    question: "{question}\n{lettered_choices}\nAnswer:"
    answer: " {letter}"
    shots: 5
    shots_split: dev

tasks:
  abstract_algebra: {group: stem, sizes: {validation: 11, test: 100}}
  astronomy: {group: stem, sizes: {validation: 16, test: 152}}
  college_biology: {group: stem, sizes: {validation: 16, test: 144}}
  college_chemistry: {group: stem, sizes: {validation: 8, test: 100}}
  college_computer_science: {group: stem, sizes: {validation: 11, test: 100}}
  college_mathematics: {group: stem, sizes: {validation: 11, test: 100}}
  college_physics: {group: stem, sizes: {validation: 11, test: 102}}
  computer_security: {group: stem, sizes: {validation: 11, test: 100}}
  conceptual_physics: {group: stem, sizes: {validation: 26, test: 235}}
  electrical_engineering: {group: stem, sizes: {validation: 16, test: 145}}
  elementary_mathematics: {group: stem, sizes: {validation: 41, test: 378}}
  high_school_biology: {group: stem, sizes: {validation: 32, test: 310}}
  high_school_chemistry: {group: stem, sizes: {validation: 22, test: 203}}
  high_school_computer_science: {group: stem, sizes: {validation: 9, test: 100}}
  high_school_mathematics: {group: stem, sizes: {validation: 29, test: 270}}
  high_school_physics: {group: stem, sizes: {validation: 17, test: 151}}
  high_school_statistics: {group: stem, sizes: {validation: 23, test: 216}}
  machine_learning: {group: stem, sizes: {validation: 11, test: 112}}
  formal_logic: {group: humanities, sizes: {validation: 14, test: 126}}
  high_school_european_history: {group: humanities, sizes: {validation: 18, test: 165}}
  high_school_us_history: {group: humanities, sizes: {validation: 22, test: 204}}
  high_school_world_history: {group: humanities, sizes: {validation: 26, test: 237}}
  international_law: {group: humanities, sizes: {validation: 13, test: 121}}
  jurisprudence: {group: humanities, sizes: {validation: 11, test: 108}}
  logical_fallacies: {group: humanities, sizes: {validation: 18, test: 163}}
  moral_disputes: {group: humanities, sizes: {validation: 38, test: 346}}
  moral_scenarios: {group: humanities, sizes: {validation: 100, test: 895}}
  philosophy: {group: humanities, sizes: {validation: 34, test: 311}}
  prehistory: {group: humanities, sizes: {validation: 35, test: 324}}
  professional_law: {group: humanities, sizes: {validation: 170, test: 1534}}
  world_religions: {group: humanities, sizes: {validation: 19, test: 171}}
  econometrics: {group: social_sciences, sizes: {validation: 12, test: 114}}
  high_school_geography: {group: social_sciences, sizes: {validation: 22, test: 198}}
  high_school_government_and_politics: {group: social_sciences, sizes: {validation: 21, test: 193}}
  high_school_macroeconomics: {group: social_sciences, sizes: {validation: 43, test: 390}}
  high_school_microeconomics: {group: social_sciences, sizes: {validation: 26, test: 238}}
  high_school_psychology: {group: social_sciences, sizes: {validation: 60, test: 545}}
  human_sexuality: {group: social_sciences, sizes: {validation: 12, test: 131}}
  professional_psychology: {group: social_sciences, sizes: {validation: 69, test: 612}}
  public_relations: {group: social_sciences, sizes: {validation: 12, test: 110}}
  security_studies: {group: social_sciences, sizes: {validation: 27, test: 245}}
  sociology: {group: social_sciences, sizes: {validation: 22, test: 201}}
  us_foreign_policy: {group: social_sciences, sizes: {validation: 11, test: 100}}
  anatomy: {group: other, sizes: {validation: 14, test: 135}}
  business_ethics: {group: other, sizes: {validation: 11, test: 100}}
  clinical_knowledge: {group: other, sizes: {validation: 29, test: 265}}
  college_medicine: {group: other, sizes: {validation: 22, test: 173}}
  global_facts: {group: other, sizes: {validation: 10, test: 100}}
  human_aging: {group: other, sizes: {validation: 23, test: 223}}
  management: {group: other, sizes: {validation: 11, test: 103}}
  marketing: {group: other, sizes: {validation: 25, test: 234}}
  medical_genetics: {group: other, sizes: {validation: 11, test: 100}}
  miscellaneous: {group: other, sizes: {validation: 86, test: 783}}
  nutrition: {group: other, sizes: {validation: 33, test: 306}}
  professional_accounting: {group: other, sizes: {validation: 31, test: 282}}
  professional_medicine: {group: other, sizes: {validation: 31, test: 272}}
  virology: {group: other, sizes: {validation: 18, test: 166}}
