"""The first stage: any file, or data in memory, to annotated records. Start at prepare.py."""
