"""Takes a group's cases through checking and sampling to results, by driving a measuring process."""
