"""From digests to the one `Report` value that every presentation reads."""
