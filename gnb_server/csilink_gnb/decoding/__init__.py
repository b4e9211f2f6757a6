"""Decoding and scoring in worker processes, so that neither blocks gRPC, REST or the writer."""
