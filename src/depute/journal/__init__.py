"""Back ends of the Journal port."""
