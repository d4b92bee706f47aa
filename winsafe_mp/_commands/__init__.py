"""The commands of `winsafe-mp`, one module each."""
