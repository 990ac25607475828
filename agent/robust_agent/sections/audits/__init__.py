"""A posteriori testing (clause 7.3): people judge a sample of logged predictions."""
