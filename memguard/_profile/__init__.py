"""What used the memory: the user's lines, memray, and the record that outlives a death."""
