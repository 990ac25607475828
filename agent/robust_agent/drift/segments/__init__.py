"""Changes that are confined to one value of a segment, or to one version."""
