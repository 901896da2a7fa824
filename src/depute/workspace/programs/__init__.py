"""Starting programs and shell commands, and making sure that they end."""
