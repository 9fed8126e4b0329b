"""The methods of `evalharness train`."""
