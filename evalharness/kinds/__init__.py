"""Task kinds, one module each. A kind's evaluators declare the capabilities that a model must implement."""
