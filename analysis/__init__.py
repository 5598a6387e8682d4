"""What SQL should not do. Each analysis reads a run and stores its result as tables."""
