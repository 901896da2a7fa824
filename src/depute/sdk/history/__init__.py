"""What the journal holds, read for people: sessions, transcripts, changes and costs."""
