"""Getting rid of an id's or a unit's data."""
