"""From a stream of rows to alarms."""
