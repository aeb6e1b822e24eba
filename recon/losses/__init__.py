"""Loss terms: pure functions, whose weights live in the configs."""
