"""Stubs generated from proto/csilink/v1/feedback.proto by `make stubs`."""
