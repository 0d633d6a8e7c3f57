"""The measuring process, where users' code runs. It needs only the standard library, torch and Triton."""
