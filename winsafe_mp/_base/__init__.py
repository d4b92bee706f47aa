"""What every other layer uses: errors, the log, the options, and the means to patch and to wait.

Own code: the script, and the program's modules that are not installed libraries. See `own_code`.
Stock: as the standard library or another library has it, without our patches.
"""
