"""From texts to p-values: input -> document -> counted tokens -> `Score` -> `Detection`."""
