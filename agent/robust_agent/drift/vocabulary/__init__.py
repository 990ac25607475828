"""Which words of a text input have changed."""
