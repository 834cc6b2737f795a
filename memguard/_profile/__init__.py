"""What used the memory: lines, variables, advice, and the record that outlives a crash."""
