"""The loss, rare classes and the confidence, summed by day and judged against the swings of days."""
