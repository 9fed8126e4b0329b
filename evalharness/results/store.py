"""A results directory: one JSON record and one Parquet file of predictions per model and task."""

import glob
import json
import logging
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from xxhash import xxh3_64_hexdigest

from evalharness.common import progress
from evalharness.common.arrays import Array, to_object_array
from evalharness.common.digests import compute_digest
from evalharness.common.errors import InputError
from evalharness.common.files import require_path, write_atomically
from evalharness.common.json_io import reject_newer_format, replace_lone_surrogates
from evalharness.results.record import FORMAT_VERSION, Result, Results

_RESULT_SUFFIX, _FAILURE_SUFFIX = ".result.json", ".failed.result.json"


class ResultStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.expanduser().absolute()
        if self.directory.is_file():
            raise InputError(f"{directory} is a file, but results need a directory")
        self.directory.mkdir(parents=True, exist_ok=True)
        self.lock = FileLock(self.directory / ".lock")

    def find_result(self, pending_result: Result, requires_model: bool = False) -> Result | None:
        """Return the stored result with the provenance key of `pending_result`, if all its files are intact."""
        stored_result = _read_record(self._get_path(pending_result, _RESULT_SUFFIX))
        if (
            stored_result is None
            or pending_result.provenance.key is None
            or stored_result.provenance.key != pending_result.provenance.key
        ):
            return None
        files = (
            (stored_result.predictions, stored_result.predictions_digest),
            (stored_result.submission, stored_result.submission_digest),
        )
        if any(path and _read_if_checksum_matches(path, checksum) is None for path, checksum in files):
            return None
        if (
            requires_model
            and stored_result.finetuning
            and not (stored_result.saved_model and stored_result.saved_model.exists())
        ):
            return None
        self._get_path(pending_result, _FAILURE_SUFFIX).unlink(missing_ok=True)
        return stored_result

    def save_result(
        self,
        result: Result,
        predictions: Mapping[str, Any] | None = None,
        submission: tuple[str, str] | None = None,
        model_directory: Path | None = None,
    ) -> Result:
        """Store `result` and its files, and return it with their paths. `submission` is a file name and its text."""
        if result.status == "failed":  # a failure never replaces a finished result
            _write_record(self._get_path(result, _FAILURE_SUFFIX), result)
            return result
        stem, model_path = self._get_path(result, ""), self._get_path(result, ".model")
        fields: dict[str, Any] = {}
        with self.lock:
            if predictions is not None:
                content = _serialize_parquet(predictions)
                checksum = xxh3_64_hexdigest(content)
                _write_bytes(path := self._get_path(result, f".{checksum[:8]}.parquet"), content)
                fields |= {"predictions": path, "predictions_digest": checksum}
            if submission is not None:  # a suite's files share a directory, so that it can be zipped
                path = stem.with_name(".".join(["submission", *_get_name_parts(result)])) / submission[0]
                _write_bytes(path, content := submission[1].encode())
                fields |= {"submission": path, "submission_digest": xxh3_64_hexdigest(content)}
                progress.log_message(f"Wrote {path}")
            if model_directory is not None:
                fields["saved_model"] = _copy_model_directory(model_directory, model_path)
                progress.log_message(f"Saved the fine-tuned model as {model_path}")
            elif model_path.exists():
                progress.log_message(f"{model_path} is from an earlier run; --save-models would replace it")
            previous_result = _read_record(record_path := self._get_path(result, _RESULT_SUFFIX))
            if previous_result and previous_result.score is not None and previous_result.score != result.score:
                score = previous_result.get_metric_format().format_value(previous_result.score)
                progress.log_message(f"{result.model}  {result.task}  replaces an earlier score of {score}")
            # The record is written last and references its predictions, so a crash leaves a consistent pair of files.
            _write_record(record_path, result := result.model_copy(update=fields))
            parquet_paths = stem.parent.glob(f"{glob.escape(stem.name)}.{'?' * 8}.parquet")
            for stale_path in {*parquet_paths, self._get_path(result, _FAILURE_SUFFIX)} - {result.predictions}:
                stale_path.unlink(missing_ok=True)
        return result

    def _get_path(self, result: Result, suffix: str) -> Path:
        """Return a path that depends on the model's settings and the run options, but not on weights or data."""
        model_digest = compute_digest(result.model, result.provenance.source, result.provenance.settings)
        model_name = f"{_sanitize_name(result.model)[-60:].strip('.-')}-{model_digest[:6]}"
        suite, _, task = result.task.partition("/")
        return self.directory / model_name / suite / (".".join([task, *_get_name_parts(result)]) + suffix)


def _copy_model_directory(source: Path, target: Path) -> Path:
    staging_directory = shutil.copytree(source, target.with_name(f".{target.name}"), dirs_exist_ok=True)
    shutil.copymode(target.parent, staging_directory)
    for path in target.glob("*"):  # preserve files that the user added
        if not (path.name.startswith("model") or (staging_directory / path.name).exists()):
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, staging_directory / path.name)
    shutil.rmtree(target, ignore_errors=True)
    return staging_directory.replace(target)


def _get_name_parts(result: Result) -> list[str]:
    dataset_info, provenance = result.data, result.provenance
    options = {
        "shots": result.prompting and result.prompting.shots,
        "limit": dataset_info.limit,
        "train": dataset_info.train_limit,
    }
    option_parts = [f"{name}{value}" for name, value in options.items() if value]
    seed_part = f"seed{provenance.seed}" + f"x{provenance.seeds}" * (provenance.seeds > 1)
    digests = filter(None, [dataset_info.origin, dataset_info.further])
    return [result.protocol, _sanitize_name(dataset_info.split), *option_parts, *digests, seed_part]


def read_results(folder: str | Path) -> Results:
    """Read every result stored under a directory. A corrupt record is skipped with a warning.

    Args:
        folder: Directory that `run` wrote to. It is searched recursively.

    Returns:
        The results, oldest first.

    Raises:
        InputError: If `folder` does not exist, or a record has a newer format version.
    """
    results = map(_read_record, require_path(folder).absolute().rglob(f"*{_RESULT_SUFFIX}"))
    return Results(sorted(filter(None, results), key=lambda result: result.provenance.finished))


def read_predictions(result: Result, *columns: str) -> dict[str, list[Any]]:
    """Return the `columns` that exist in the predictions file, or by default all except "scores"."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not (content := result.predictions and _read_if_checksum_matches(result.predictions, result.predictions_digest)):
        raise InputError(f"the predictions of {result.model} on {result.task} are missing or corrupt; rerun the task")
    file = pq.ParquetFile(pa.BufferReader(content))
    names = [name for name in file.schema_arrow.names if (name in columns if columns else name != "scores")]
    return file.read(names).to_pydict()


def restore_array(values: Sequence[Any]) -> Array:
    """Return the stored labels or predictions in `values` as the 1-D array that a metric takes."""
    return np.array(values) if all(isinstance(value, int | float) for value in values) else to_object_array(values)


def _read_record(path: Path) -> Result | None:
    try:
        content = json.loads(replace_lone_surrogates(path.read_bytes().decode("utf-8-sig")))
        reject_newer_format(content, FORMAT_VERSION, path)
        return _convert_paths(Result.model_validate(content), path.parent.joinpath)
    except InputError:
        raise
    except FileNotFoundError:
        return None
    except ValueError:
        logging.getLogger("evalharness").warning("%s is corrupt, and is skipped until its task is run again", path)
        return None


def _write_record(path: Path, result: Result) -> None:
    """Write `result` with paths relative to `path`, so that the directory can be moved."""
    record = _convert_paths(result, lambda file_path: file_path.relative_to(path.parent))
    _write_bytes(path, record.model_dump_json(indent=1).encode() + b"\n")


def _write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as file:
        file.write(content)


def _convert_paths(result: Result, convert: Callable[[Path], Path]) -> Result:
    paths = {"predictions": result.predictions, "submission": result.submission, "saved_model": result.saved_model}
    return result.model_copy(update={name: convert(path) for name, path in paths.items() if path})


def _serialize_parquet(columns: Mapping[str, Any]) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({name: column.tolist() for name, column in columns.items()}), sink)
    return sink.getvalue().to_pybytes()


def _read_if_checksum_matches(path: Path, checksum: str | None) -> bytes | None:
    return content if path.is_file() and xxh3_64_hexdigest(content := path.read_bytes()) == checksum else None


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^\w.=]+", "-", name, flags=re.ASCII)
