from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import evalharness
from evalharness.cli.options import MODEL_HELP, add_options, reject_repeated_options

_MAX_DENSE_VALUES = 500_000_000  # 2 GB of float32


@add_options("encoding", "sheet", "device", "dtype", "batch_size")
def encode_file(
    context: Context,
    model: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)],
    file: Annotated[Path, Argument(metavar="TEXTS", help="A file with one text per line, or a table.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .npy file, or .npz to keep count vectors sparse.")],
    text: Annotated[str | None, Option(metavar="COLUMN", help="A table's text column. [default: inferred]")] = None,
    **options: Any,
) -> None:
    """Write a vector for each line of a file, or each row of a table."""
    reject_repeated_options(context)
    import numpy as np

    from evalharness.common import progress
    from evalharness.common.arrays import is_dense
    from evalharness.common.files import require_writable, write_atomically
    from evalharness.common.output_files import record_output, require_replaceable_output
    from evalharness.tasks.input_texts import read_input_texts

    if out.suffix not in (".npy", ".npz"):
        raise evalharness.InputError(f"{out}: --out must end in .npy, or in .npz for sparse vectors")
    with progress.show_progress():
        texts = read_input_texts(file, text, options.pop("encoding"), options.pop("sheet"))
    if not texts:
        raise evalharness.InputError(f"{file} is empty")
    require_writable(out)
    require_replaceable_output(out)
    with progress.show_progress():
        adapter = evalharness.load(model, **options)
        if adapter.needs_fit:
            progress.log_message(
                f"Fitting {adapter.name} on {file}; to fit it on other texts, add ,corpus=FILE to its name"
            )
            adapter.fit(texts)
        vectors = adapter.encode(texts)
        with write_atomically(out) as output_file:
            if out.suffix == ".npz":
                from scipy import sparse

                sparse.save_npz(output_file, sparse.csr_array(vectors))
            elif is_dense(vectors):
                np.save(output_file, vectors)
            elif np.prod(vectors.shape) <= _MAX_DENSE_VALUES:
                np.save(output_file, vectors.toarray())
            else:
                raise evalharness.InputError(f"vectors of shape {vectors.shape} exceed 2 GB as .npy; use .npz")
        record_output(out)
        progress.log_message(f"Wrote {vectors.shape[0]:,} vectors of size {vectors.shape[1]:,} to {out}")
