"""Other systems' payloads as records in the public shape. Pure decoding: no HTTP, files or SQL."""
