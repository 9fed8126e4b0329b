"""The tables and their benchmarks."""

from typing import NamedTuple

from benchmarks.options import Options

_COMPARISON_HEADER = "Workload | Peer | Peer time | Harness time | Ratio | Share of matrix peak | Agreement"
# By each table's marker in docs/performance.md.
TABLE_HEADERS = {
    "transformers": _COMPARISON_HEADER,
    "peers": _COMPARISON_HEADER,
    "sizes": "Command | Rows | Command line | In process",
    "large-probe": "Training pairs | Time | Peak memory | Accuracy",
    "large-retrieval": "Documents | Vectors | Time | Peak memory | nDCG@10",
    "methods": "Method | Time | WordSim-353 | Analogies | Coherence | Memory | Memory, 10x corpus",
    "calibration": "Case | Coverage of 95% intervals | False positive rate",
    "kills": "Run | Kills | Kills after a completed result | Same scores after a rerun",
    "convergence": "Model | Learning rate | Epochs | Accuracy on held-out training rows",
}


class Benchmark(NamedTuple):
    function_name: str  # the generator of its rows
    table: str = "peers"
    peer_package: str | None = None
    is_portable: bool = False  # whether it follows --device, --models and --dtype
    default_devices: tuple[str, ...] = ("cpu", "cuda")  # on other devices it runs only by name

    def supports_options(self, options: Options) -> bool:
        return self.is_portable or Options(options.device, options.models, options.dtype) == Options()

    def is_default_for(self, options: Options) -> bool:
        return self.supports_options(options) and options.device in self.default_devices


BENCHMARKS = {
    "mmlu": Benchmark("mmlu:benchmark_five_shot", "transformers", peer_package="lm-eval", is_portable=True),
    "mmlu-steady": Benchmark(
        "mmlu:benchmark_steady_state",
        "transformers",
        peer_package="lm-eval",
        is_portable=True,
        default_devices=("cuda",),
    ),
    "mmlu-0": Benchmark("mmlu:benchmark_zero_shot", peer_package="lm-eval"),
    "mmlu-t5": Benchmark("mmlu:benchmark_seq2seq", peer_package="lm-eval"),
    "encode": Benchmark(
        "encoding:benchmark_encoding", "transformers", peer_package="sentence-transformers", is_portable=True
    ),
    "generate": Benchmark("generation:benchmark_generation", "transformers", is_portable=True),
    "stsb": Benchmark("end_to_end:benchmark_stsb", peer_package="mteb"),
    "finetune": Benchmark("finetuning:benchmark_finetuning", "transformers", is_portable=True),
    "load": Benchmark("word_vectors:benchmark_loading"),
    "mean": Benchmark("word_vectors:benchmark_mean_pooling"),
    "probe": Benchmark("probes:benchmark_dense_probes"),
    "sparse-probe": Benchmark("probes:benchmark_sparse_probes"),
    "analogies": Benchmark("analogies:benchmark_analogies"),
    "train": Benchmark("training:benchmark_training"),
    "elmo": Benchmark("elmo:benchmark_elmo"),
    "layers": Benchmark("layers:benchmark_layers"),
    "rerun": Benchmark("end_to_end:benchmark_rerun"),
    "compare": Benchmark("compare_command:benchmark_compare"),
    "help": Benchmark("end_to_end:benchmark_help", peer_package="lm-eval"),
    "sizes": Benchmark("input_scaling:benchmark_input_sizes", "sizes"),
    "large-probe": Benchmark("large_probe:benchmark_large_probe", "large-probe", is_portable=True),
    "large-retrieval": Benchmark("large_retrieval:benchmark_large_retrieval", "large-retrieval", is_portable=True),
    "methods": Benchmark("trained_models:benchmark_methods", "methods"),
    "calibration": Benchmark("calibration:measure_calibration", "calibration"),
    "kills": Benchmark("kill_recovery:measure_kill_recovery", "kills"),
    "convergence": Benchmark("finetuning:measure_convergence", "convergence", is_portable=True, default_devices=()),
}
