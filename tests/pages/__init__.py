"""A package, so that its sidecar stops before other tests move the clock."""
