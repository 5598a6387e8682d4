"""What SQL should not do: analyses that store tables, fine-tuning, and figures."""
