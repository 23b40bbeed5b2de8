"""What a WAV file may be, and the words for one that is not."""

MAX_BYTES, MAX_CHUNKS = 32_000_000, 256
LEAST_RATE, MOST_RATE = 1_000, 384_000
PCM, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE
ENCODINGS = [(PCM, 8), (PCM, 16), (PCM, 24), (PCM, 32), (FLOAT, 32), (FLOAT, 64)]  # each with its bits
# A writer to a pipe cannot go back to fill in the size. It leaves 0, or a number near the largest.
OPEN_SIZE = 0x7FFF0000

NOT_WAV = "The bytes are not a WAV file. In JSON, send an object with their base64 under b64"
TOO_LARGE = f"The WAV file has more than {MAX_BYTES:,} bytes. Cut it to the part that the model hears"
NO_CHUNKS = "The WAV file is cut short or damaged: it lacks its format or its samples"
CUT_SHORT = "The WAV file is cut short: it has fewer bytes than its header says"
NO_SAMPLES = "The WAV file has no samples"
OTHER_ENCODING = "The WAV file is compressed or has an odd depth. Send PCM of 8, 16, 24 or 32 bits, or floats"
OTHER_RATE = f"The WAV file's rate is not between {LEAST_RATE} and {MOST_RATE} Hz"
