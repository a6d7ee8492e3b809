"""The notes that an embedder can leave for the guard. They are stored with each entry, so these bytes must hold."""

PARTLY_READ = b"\x01"
"""The text ran past the model's window, so its vector says nothing of the rest."""

FITTED_MODEL = b"\x02"
"""The vector is from the model that the guard's weights were fitted to, so the guard knows what a similarity means."""
