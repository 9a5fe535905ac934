"""The kernels of a training step that stream through memory, and have nothing to tune."""
