"""What is computed: the kinds of operation, their operands and their sizes."""
