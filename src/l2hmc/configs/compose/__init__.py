"""From words and files to a config."""
