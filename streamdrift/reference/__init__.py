"""What a stream is compared with: the reference, its file, and how it is fitted and calibrated."""
