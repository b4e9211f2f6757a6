"""The gNB process: gRPC service, metrics store, REST and dashboard."""
