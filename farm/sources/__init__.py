"""Finding the code of a benchmark, freezing it and learning what it offers."""
