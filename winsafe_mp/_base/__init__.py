"""What every other layer uses: errors, the log, the options, and the means to patch and to wait."""
