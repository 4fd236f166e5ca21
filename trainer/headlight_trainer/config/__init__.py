"""Config files and flags, parsed into frozen types."""
