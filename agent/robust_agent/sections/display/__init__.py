"""What sections are shown with: words, blocks, charts and series. No format is written here."""
