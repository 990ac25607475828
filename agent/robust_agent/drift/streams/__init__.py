"""From rows to the blocks that detectors read, and what needs no detector: pauses and fields."""
