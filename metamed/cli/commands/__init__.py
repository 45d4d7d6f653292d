"""The commands, a file for each stage of the work. Each imports what it needs as it runs, so the help is quick."""
