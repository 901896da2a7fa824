"""The catalogue as the faces use it: managing agents, and explaining their grants."""
