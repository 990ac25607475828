"""The report's sections. Each file here is found by itself, and so is the template named after a section."""
