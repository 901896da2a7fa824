"""What each dialog does, written as a sequence of questions."""
