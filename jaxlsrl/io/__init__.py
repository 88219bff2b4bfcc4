"""Tables, dataset formats and saved files."""
