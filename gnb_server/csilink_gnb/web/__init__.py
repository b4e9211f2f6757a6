"""The HTTP side: REST, Prometheus and the dashboard."""
