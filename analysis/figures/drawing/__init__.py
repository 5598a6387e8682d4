"""The charts that figures are drawn with."""
