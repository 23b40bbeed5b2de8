"""Reading WAV files and resampling them, as ops and once more in plain form."""
