"""What the passes of -O2 share, and how they are tried with a few settings."""
