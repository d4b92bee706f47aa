"""What every other layer uses: errors, the log, the options, advice, the patch engine and Windows calls."""
