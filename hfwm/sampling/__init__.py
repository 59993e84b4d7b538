"""The parts of one sampling step, on tensors. They know nothing of schemes or of `generate`."""
