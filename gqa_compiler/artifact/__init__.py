"""The artifact folder: its manifest, its weights and how it is written."""
