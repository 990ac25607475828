"""Files and other systems' payloads, as records."""
