"""Gives a run of the machine real values, on numpy: `ptopass.run`. Nothing else imports this package."""
