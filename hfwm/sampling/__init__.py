"""One sampling step on tensors, made fast. It knows nothing of watermarks or of `generate`."""
