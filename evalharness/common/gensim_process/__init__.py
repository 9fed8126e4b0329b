"""gensim, run in a subprocess because it has no wheel for Python 3.14 or later."""
