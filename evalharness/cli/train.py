from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import evalharness
from evalharness.cli.options import reject_repeated_options

_METHOD_HELP = "word2vec, fasttext, glove, nnlm, lsa, plsa, nmf or lda. Settings follow commas, as in word2vec,dim=50."
_OUT_HELP = "For word vectors, a .bin, .vec or .txt file; for topics, a .npz file."


def train_model(
    context: Context,
    method: Annotated[str, Argument(metavar="METHOD", help=_METHOD_HELP)],
    corpus: Annotated[
        Path, Argument(metavar="CORPUS", help="A file with one text per line, or a table. It may be compressed.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help=_OUT_HELP)],
    seed: Annotated[int | None, Option(metavar="S", help="[default: 0]")] = None,
) -> None:
    """Train word vectors or a topic model, for 'run -m FILE'."""
    reject_repeated_options(context)
    record = evalharness.train(method + ("" if seed is None else f",seed={seed}"), corpus, out)
    if "topics" in record:
        print(*record["topics"][:5], sep="\n")
        print(f"Coherence (NPMI) of {len(record['topics'])} topics: {record['coherence']:.3f}")
    print(f"Wrote {out}, with {record['vocabulary']:,} words, in {record['seconds']} s. Metadata: {out}.json")
