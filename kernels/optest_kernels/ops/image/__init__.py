"""Image preprocessing: two operators that share one plan and one kernel."""
