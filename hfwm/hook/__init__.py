"""The seam into `generate`. Everything that leans on transformers' internals is here."""
