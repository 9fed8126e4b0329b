"""Building blocks of evaluators, independent of task kinds."""
