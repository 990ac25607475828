"""A model, its traffic and a fault, all made here so that the product can be seen working."""
