"""The pages that people work in. A view takes a `Visit` and gives a response; `routes` lists them."""
