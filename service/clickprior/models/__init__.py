"""Model versions: their files, which ones are in use, and running them."""
