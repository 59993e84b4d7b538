"""The plain types that tests, detectors and strategies return."""
