"""What an unattended run needs: a record of how it ended, time to save, and a machine that stays awake."""
