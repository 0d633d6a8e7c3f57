"""From problems and candidates to the plan of a contest."""
