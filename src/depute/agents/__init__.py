"""Agent definitions, skills and project instructions."""
