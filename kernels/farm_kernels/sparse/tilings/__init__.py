"""How a pattern is divided into tiles and scattered entries, for fused attention."""
