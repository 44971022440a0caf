"""The Python API. `perffs` exports its public names."""
