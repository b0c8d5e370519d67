"""What is certain to go wrong with a FIFO."""
