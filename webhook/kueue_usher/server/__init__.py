"""The two processes: HTTPS for reviews, HTTP for probes and metrics, logs, start and drain."""
