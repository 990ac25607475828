"""Getting records into the store, from wherever they come."""
