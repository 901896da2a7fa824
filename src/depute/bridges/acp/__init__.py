"""`depute acp`: depute as the agent of an editor that speaks the Agent Client Protocol."""
