"""Run the benchmarks on the data in EVALHARNESS_DATA, and print each row as it finishes.

With the default options, a table is written into docs/performance.md once all of its benchmarks have succeeded.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks.common import DISAGREEMENT_MARKER, call_in_subprocess
from benchmarks.hardware import describe_device
from benchmarks.options import OPTIONS_VARIABLE, SIZES_BY_MODELS, Options
from benchmarks.registry import BENCHMARKS, TABLE_HEADERS, Benchmark

ROOT_DIRECTORY = Path(__file__).parent.parent
DOCUMENT_PATH = ROOT_DIRECTORY / "docs/performance.md"
_PRINT_ROWS_SCRIPT = """
import pkgutil, sys
table_stream, sys.stdout = sys.stdout, sys.stderr
for row in pkgutil.resolve_name(sys.argv[1])():
    print("| " + " | ".join(row) + " |", file=table_stream, flush=True)
"""


def _parse_arguments(argv: list[str] | None) -> tuple[list[str], Options]:
    """Return the names of the benchmarks that `argv` selects, and their options."""
    epilog = f"Tables: {', '.join(TABLE_HEADERS)}. Benchmarks: {', '.join(BENCHMARKS)}."
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=epilog)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a table or a benchmark (default: every table)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--models",
        choices=list(SIZES_BY_MODELS),
        help="pretrained: MiniLM and GPT-2 (default on cpu). config: BERT-base and a 1B Llama with random weights, "
        "which need no network (default on cuda). tiny: as config, with tiny models and workloads",
    )
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="default: float32 on cpu, bfloat16 on cuda")
    parser.add_argument("--subjects", type=lambda text: text.split(","), help="MMLU subjects, separated by commas")
    parser.add_argument("--limit", type=int, help="the maximum rows to encode, generate for, fine-tune on or probe")
    parser.add_argument("--model-directory", type=os.path.abspath, help="keep and reuse the random-weight models here")
    arguments = vars(parser.parse_intermixed_args(argv))
    requested_names, is_cpu = arguments.pop("names"), arguments["device"] == "cpu"
    arguments["models"] = arguments["models"] or ("pretrained" if is_cpu else "config")
    arguments["dtype"] = arguments["dtype"] or ("float32" if is_cpu else "bfloat16")
    options = Options(**arguments)
    if "EVALHARNESS_DATA" not in os.environ:
        parser.error("EVALHARNESS_DATA is not set; set it to the directory of datasets")
    if options.limit is not None and options.limit < 1:
        parser.error(f"--limit {options.limit} is not positive")
    default_names = [name for name, benchmark in BENCHMARKS.items() if benchmark.is_default_for(options)]
    names = [] if requested_names else default_names
    for name in requested_names:
        if name not in {*TABLE_HEADERS, *BENCHMARKS}:
            parser.error(f"unknown name '{name}'. {epilog}")
        if name in BENCHMARKS and not BENCHMARKS[name].supports_options(options):
            parser.error(f"'{name}' runs only with --device cpu, --models pretrained and --dtype float32")
        names += [name] if name in BENCHMARKS else [key for key in default_names if BENCHMARKS[key].table == name]
    return list(dict.fromkeys(names)), options


def _run_benchmark(name: str, benchmark: Benchmark, options: Options) -> str | None:
    """Print and return the Markdown rows that `benchmark` yields with an empty cache, or return None if it fails."""
    if benchmark.peer_package and not find_spec(benchmark.peer_package.replace("-", "_")):
        message = f"{name}: the peer {benchmark.peer_package} is not installed; install it, or add it to PYTHONPATH"
        print(message, file=sys.stderr)
        return None
    python_path = os.pathsep.join(filter(None, [str(ROOT_DIRECTORY), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": python_path, OPTIONS_VARIABLE: json.dumps(options._asdict())}
    environment |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}  # keeps the rows readable
    if options.models != "pretrained":  # without a network, a library's request would wait for its timeout
        environment["HF_HUB_OFFLINE"] = "1"
    if not benchmark.is_portable:
        from evalharness.common.gensim_process.environment import get_gensim_python

        environment["EVALHARNESS_GENSIM_PYTHON"] = get_gensim_python()  # installing gensim is not timed
    command, rows = [sys.executable, "-c", _PRINT_ROWS_SCRIPT, f"benchmarks.{benchmark.function_name}"], ""
    # In a new process, because a child's peak RSS starts at its parent's RSS.
    with tempfile.TemporaryDirectory() as cache_directory:
        environment["EVALHARNESS_CACHE"] = cache_directory
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8") as process:
            for row in process.stdout:
                print(row, end="", flush=True)
                rows += row
    return None if process.returncode or DISAGREEMENT_MARKER in rows else rows


def _write_table(table_name: str, table: str) -> None:
    pattern = rf"(?s)(?<=<!-- {table_name} -->\n).*?(?=<!-- end -->)"
    # Without count=1, an empty block matches a second time, up to the end of the next block.
    DOCUMENT_PATH.write_text(re.sub(pattern, lambda _: table, DOCUMENT_PATH.read_text("utf-8"), count=1), "utf-8")


def main(argv: list[str] | None = None) -> None:
    names, options = _parse_arguments(argv)
    caption = f"Measured on {call_in_subprocess(describe_device, options.device)}, in {options.dtype}."
    outputs = {}
    with tempfile.TemporaryDirectory() as model_directory:
        run_options = options._replace(model_directory=options.model_directory or model_directory)
        for table_name in dict.fromkeys(BENCHMARKS[name].table for name in names):
            header = TABLE_HEADERS[table_name]
            heading = f"{caption}\n\n| {header} |\n{'| --- ' * len(header.split('|'))}|\n"
            print(f"\n{heading}", end="", flush=True)
            benchmarks = {name: benchmark for name, benchmark in BENCHMARKS.items() if benchmark.table == table_name}
            outputs |= {
                name: _run_benchmark(name, benchmarks[name], run_options) for name in names if name in benchmarks
            }
            rows = [outputs.get(name) for name in benchmarks if benchmarks[name].is_default_for(options)]
            if options == Options() and rows and all(rows):
                _write_table(table_name, heading + "".join(rows))
    if failed_names := [name for name in names if outputs[name] is None]:
        raise SystemExit(f"failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
