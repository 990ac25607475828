"""Files, folders and HTTP bodies as chunks of rows. Nothing here knows of models."""
