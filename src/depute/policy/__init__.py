"""Pure decisions: grants, rules, modes and budget arithmetic."""
