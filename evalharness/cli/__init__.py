"""The `evalharness` command."""
