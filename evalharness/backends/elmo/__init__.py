"""ELMo, from its published HDF5 weights."""
