"""Starting an agent: its environment, its terminal and the proxy beside it."""
