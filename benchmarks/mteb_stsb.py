"""Print Spearman's correlation for MTEB's STS-B task on GLUE's validation split."""

import sys

import datasets
import mteb

model_name, glue_directory = sys.argv[1:]
task = mteb.get_task("STSBenchmark")
dataset = datasets.load_dataset(glue_directory, "stsb", split="validation").rename_column("label", "score")
task.dataset, task.data_loaded = datasets.DatasetDict(test=dataset), True  # the task scores only the split "test"
[result] = mteb.evaluate(mteb.get_model(model_name, device="cpu"), task, cache=None, show_progress_bar=False)
print(result.get_score())
