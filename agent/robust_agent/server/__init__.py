"""The sidecar: HTTP intake, the scheduled jobs and the gauges."""
