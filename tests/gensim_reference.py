"""gensim as an independent reference, called in an interpreter that can import it."""

import atexit
import inspect
import pickle
import subprocess
import textwrap
from functools import cache, wraps
from pathlib import Path

from evalharness.common.gensim_process.environment import get_gensim_python

_SERVER_SOURCE = """
import os, pickle, sys, traceback
responses, sys.stdout = sys.stdout.buffer, sys.stderr
while sys.stdin.buffer.peek(1):
    source, name, directory, arguments, keywords = pickle.load(sys.stdin.buffer)
    try:
        os.chdir(directory)
        exec(source, namespace := {"run_with_gensim": lambda function: function})
        response = pickle.dumps((namespace[name](*arguments, **keywords), None))
    except Exception:
        response = pickle.dumps((None, traceback.format_exc()))
    responses.write(response)
    responses.flush()
"""


@cache
def _start_server():
    server = subprocess.Popen(
        [get_gensim_python(), "-I", "-c", _SERVER_SOURCE], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    atexit.register(server.communicate)
    return server


def run_with_gensim(function):
    """Run `function` in gensim's interpreter. It must import its dependencies, and use built-in types or arrays."""
    source = textwrap.dedent(inspect.getsource(function))

    @wraps(function)
    def call_in_subprocess(*arguments, **keywords):
        server = _start_server()
        server.stdin.write(pickle.dumps((source, function.__name__, str(Path.cwd()), arguments, keywords)))
        server.stdin.flush()
        result, traceback = pickle.load(server.stdout)
        assert traceback is None, traceback
        return result

    return call_in_subprocess


@run_with_gensim
def get_data_path(name):
    from gensim.test.utils import datapath

    return datapath(name)


@run_with_gensim
def read_word2vec_format(path, **options):
    from gensim.models import KeyedVectors

    keyed_vectors = KeyedVectors.load_word2vec_format(path, **options)
    return keyed_vectors.index_to_key, keyed_vectors.vectors


@run_with_gensim
def write_word2vec_format(path, words, vectors, binary=False):
    from gensim.models import KeyedVectors

    keyed_vectors = KeyedVectors(vectors.shape[1])
    keyed_vectors.add_vectors(words, vectors)
    keyed_vectors.save_word2vec_format(path, binary=binary)


@run_with_gensim
def get_fasttext_vectors(path, words):
    from gensim.models.fasttext import load_facebook_vectors

    return load_facebook_vectors(path)[words]


@run_with_gensim
def write_fasttext_model(path, sentences, **options):
    from gensim.models.fasttext import FastText, save_facebook_model

    save_facebook_model(FastText(sentences, min_count=1, workers=1, **options), path)
