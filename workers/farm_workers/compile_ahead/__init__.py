"""In measuring processes: finds the Triton kernels that later cases need, and compiles them on spare cores."""
