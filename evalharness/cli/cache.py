from pathlib import Path

from typer import Typer

app = Typer(help="Show or clear the cache. EVALHARNESS_CACHE sets its directory.", no_args_is_help=True)

_SUBDIRECTORIES = {
    "vectors": "text vectors, and responses to prompts",
    "words": "converted word vectors",
    "trained": "models trained on a corpus",
    "finetuning": "checkpoints of unfinished fine-tuning",
    "datasets": "copies of datasets",
    "downloads": "downloads from outside the Hub",
    "environments": "the Python environment for gensim",
}


@app.command("info")
def show_cache() -> None:
    """Show the cache's location and size."""
    from evalharness.common.files import get_cache_directory

    print(get_cache_directory())
    for subdirectory, description in _SUBDIRECTORIES.items():
        print(f"{_format_size(get_cache_directory() / subdirectory):>12}  {description}")


@app.command("clear")
def clear_cache() -> None:
    """Delete the cache. Results, and downloads from the Hub, are kept."""
    import shutil

    from evalharness.common.files import get_cache_directory

    freed_size = _format_size(get_cache_directory())
    if get_cache_directory().exists():
        shutil.rmtree(get_cache_directory())
    print(f"Freed {freed_size}")


def _format_size(directory: Path) -> str:
    return f"{sum(file.stat().st_size for file in directory.rglob('*') if file.is_file()) / 1e6:,.1f} MB"
