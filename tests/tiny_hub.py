"""Synthetic datasets in the Hub's layout and schemas. One keyword in each row determines its label."""

import random

import datasets
import yaml
from datasets import ClassLabel, Value

from evalharness.runner.task_registry import load_builtin_suites

KEYWORDS = ["dreadful", "splendid", "ordinary"]
NOUNS = ["film", "garden", "river", "letter", "engine", "market", "teacher", "bridge", "winter", "harbour"]
VERBS = ["follows", "hides", "passes", "praises", "repairs", "watches"]
WORDS = ["the", "near", "a", "it", "is", *KEYWORDS, *NOUNS, *VERBS]
LANGUAGES = ["en", "fr", "es", "de", "el", "bg", "ru", "tr", "ar", "vi", "th", "zh", "hi", "sw", "ur"]
NLI = ["entailment", "neutral", "contradiction"]

GLUE = {
    "cola": (["sentence"], ["unacceptable", "acceptable"]),
    "sst2": (["sentence"], ["negative", "positive"]),
    "mrpc": (["sentence1", "sentence2"], ["not_equivalent", "equivalent"]),
    "stsb": (["sentence1", "sentence2"], None),
    "qqp": (["question1", "question2"], ["not_duplicate", "duplicate"]),
    "mnli": (["premise", "hypothesis"], NLI),
    "qnli": (["question", "sentence"], ["entailment", "not_entailment"]),
    "rte": (["sentence1", "sentence2"], ["entailment", "not_entailment"]),
    "wnli": (["sentence1", "sentence2"], ["not_entailment", "entailment"]),
}


def generate_sentence(rng):
    return f"The {rng.choice(NOUNS)} {rng.choice(VERBS)} the {rng.choice(NOUNS)} near a {rng.choice(NOUNS)}."


def generate_rows(text_columns, classes, row_count, seed, is_labelled=True):
    """Return a dataset in which each first text of a pair occurs once with every label."""
    rng, class_count = random.Random(seed), len(classes or KEYWORDS)
    labels = [index % class_count for index in range(row_count)]
    first_texts = [generate_sentence(rng) for _ in range(row_count)]
    columns = {text_columns[0]: [first_texts[index // class_count] for index in range(row_count)]}
    columns[text_columns[-1]] = [f"{generate_sentence(rng)} It is {KEYWORDS[label]}." for label in labels]
    columns |= {"label": labels if is_labelled else [-1] * row_count, "idx": list(range(0, 2 * row_count, 2))}
    features = {name: Value("string") for name in text_columns}
    features |= {"label": ClassLabel(names=classes) if classes else Value("float32"), "idx": Value("int32")}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def generate_superglue(row_count, seed, is_labelled=True):
    rng, boolean_classes = random.Random(seed), ["False", "True"]

    def generate_pairs(first_column, second_column, classes):
        return generate_rows([first_column, second_column], classes, row_count, seed, is_labelled)

    def build_dataset(records, classes=None):
        if not is_labelled:
            records = [record | ({"label": -1} if classes else {"answers": []}) for record in records]
        dataset = datasets.Dataset.from_list(records)
        return dataset.cast_column("label", ClassLabel(names=classes)) if classes else dataset

    copa, multirc, record, wic, wsc = [], [], [], [], []
    for index in range(row_count):
        label, noun = rng.randrange(2), rng.choice(NOUNS)
        keyword, distractor = KEYWORDS[label], KEYWORDS[1 - label]
        options = {f"choice{1 + label}": f"The {noun} is splendid.", f"choice{2 - label}": f"The {noun} is dreadful."}
        copa.append({"premise": generate_sentence(rng), "question": "cause", "idx": index, "label": label} | options)
        for answer_noun in NOUNS[: 2 + index % 2]:
            answer_label = rng.randrange(2)
            ids = {"paragraph": index // 2, "question": index, "answer": len(multirc)}
            texts = {"question": f"What {VERBS[index % 6]} it?", "answer": f"A {KEYWORDS[answer_label]} {answer_noun}"}
            multirc.append({"paragraph": f"Part {index // 2}. The film.", "idx": ids, "label": answer_label} | texts)
        entities = rng.sample(["splendid", "The splendid", *NOUNS[: 1 + index % 7]], k=3 + index % 7)
        passage, ids = f"{index}. {generate_sentence(rng)}", {"passage": index, "query": index}
        record.append({"passage": passage, "query": "@placeholder hides the river.", "entities": entities, "idx": ids})
        record[-1]["answers"] = ["splendid", "The splendid"]
        # Both keywords are in the text, so only the marked span determines the label.
        text = f"Row {index} is {distractor} and {keyword}."
        spans = {"start1": text.index(keyword), "end1": len(text) - 1, "start2": 4, "end2": 4 + len(noun)}
        wic.append({"word": noun, "sentence1": text, "sentence2": f"The {noun}.", "idx": index, "label": label} | spans)
        spans = {"span1_index": 5, "span1_text": keyword, "span2_index": 0, "span2_text": "Row"}
        wsc.append({"text": text, "idx": index, "label": label} | spans)
    return {
        "boolq": generate_pairs("question", "passage", boolean_classes),
        "cb": generate_pairs("premise", "hypothesis", ["entailment", "contradiction", "neutral"]),
        "copa": build_dataset(copa, ["choice1", "choice2"]),
        "multirc": build_dataset(multirc, boolean_classes),
        "record": build_dataset(record),
        "rte": generate_pairs("premise", "hypothesis", ["entailment", "not_entailment"]),
        "wic": build_dataset(wic, boolean_classes),
        "wsc.fixed": build_dataset(wsc, boolean_classes),
    }


def generate_squad(row_count, seed, unanswerable=False):
    """Return questions whose answer is the word "splendid", if the passage contains it."""
    rng, records = random.Random(seed), []
    for index in range(row_count):
        sentences = [generate_sentence(rng) for _ in range(3)]
        has_answer = not unanswerable or index % 3 > 0
        sentences.insert(rng.randrange(4), f"It is {'splendid' if has_answer else 'ordinary'}.")
        context = " ".join(sentences)
        answers = {"text": ["splendid"] * has_answer, "answer_start": [context.find("splendid")] * has_answer}
        records.append(
            {"id": f"q{index}", "title": "T", "context": context, "question": "How is it?", "answers": answers}
        )
    return datasets.Dataset.from_list(records)


def generate_mmlu(subject, row_count, seed):
    """Return questions whose correct choice is the keyword in the question."""
    rng, records = random.Random(f"{subject} {seed}"), []
    for index in range(row_count):
        answer, keyword, choices = rng.randrange(4), KEYWORDS[index % 3], rng.sample(NOUNS, 4)
        choices[answer] = keyword
        question = f" Is {index} {keyword}?\n"
        records.append({"question": question, "subject": subject, "choices": choices, "answer": answer})
    return datasets.Dataset.from_list(records).cast_column("answer", ClassLabel(names=list("ABCD")))


def write_dataset(directory, configs):
    """Write `configs`, which maps each config's name to its splits: Datasets, or dicts of columns."""
    card = []
    for config, splits in configs.items():
        (directory / config).mkdir(parents=True, exist_ok=True)
        for split, content in splits.items():
            content = datasets.Dataset.from_dict(content) if isinstance(content, dict) else content
            content.to_parquet(directory / config / f"{split}-00000-of-00001.parquet")
        data_files = [{"split": split, "path": f"{config}/{split}-*"} for split in splits]
        card.append({"config_name": config, "data_files": data_files})
    (directory / "README.md").write_text(f"---\n{yaml.safe_dump({'configs': card})}---\n")
    return directory


def build_datasets(root):
    glue = {}
    for config, (text_columns, classes) in GLUE.items():
        glue[config] = {"train": generate_rows(text_columns, classes, 120, f"{config} train")}
        for suffix in ["_matched", "_mismatched"] if config == "mnli" else [""]:
            glue[config][f"validation{suffix}"] = generate_rows(text_columns, classes, 72, f"{config}{suffix}")
            glue[config][f"test{suffix}"] = generate_rows(
                text_columns, classes, 12, f"{config}{suffix} test", is_labelled=False
            )
    glue["ax"] = {"test": generate_rows(["premise", "hypothesis"], NLI, 12, "ax", is_labelled=False)}
    write_dataset(root / "nyu-mll/glue", glue)

    def generate_nli(row_count, seed):
        return generate_rows(["premise", "hypothesis"], NLI, row_count, seed).remove_columns("idx")

    xnli = {language: {"test": generate_nli(72, language)} for language in LANGUAGES}
    xnli["en"]["train"] = generate_nli(150, "train").sort("label")
    write_dataset(root / "facebook/xnli", xnli)

    splits = {
        "train": generate_superglue(120, 1),
        "validation": generate_superglue(48, 2),
        "test": generate_superglue(4, 3, is_labelled=False),
    }
    configs = {config: {split: content[config] for split, content in splits.items()} for config in splits["train"]}
    entailment_classes = ["entailment", "not_entailment"]
    configs["axb"] = {"test": generate_rows(["sentence1", "sentence2"], entailment_classes, 48, "axb")}
    configs["axg"] = {
        "test": generate_rows(["premise", "hypothesis"], entailment_classes, 24, "axg").select(sorted([*range(24)] * 2))
    }
    write_dataset(root / "aps/super_glue", configs)
    for name, config in (("squad", "plain_text"), ("squad_v2", "squad_v2")):
        splits = {"train": generate_squad(160, 1, "v2" in name), "validation": generate_squad(30, 2, "v2" in name)}
        write_dataset(root / "rajpurkar" / name, {config: splits})
    subjects = [task.config for task in load_builtin_suites()["mmlu"].tasks]
    write_dataset(
        root / "cais/mmlu",
        {name: {"dev": generate_mmlu(name, 5, 1), "test": generate_mmlu(name, 20, 2)} for name in subjects},
    )
    return root
