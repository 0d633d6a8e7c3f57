"""The kinds of source that cases come from, behind one interface. It needs no package but torch and Triton."""
