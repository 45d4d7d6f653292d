"""One command a file. Heavy imports wait inside the commands, so that the help needs no torch."""
