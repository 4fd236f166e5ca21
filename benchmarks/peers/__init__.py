"""Scripts that run other trainers. They import nothing of headlight."""
