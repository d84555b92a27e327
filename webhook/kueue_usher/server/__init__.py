"""The process: HTTPS for reviews, HTTP for probes and metrics, logs, start and drain."""
