"""From a folder of posed photos to a `PhotoScene`."""

# pycolmap's wheel exports its own zlib. Unless Python's is loaded first, Pillow crashes when it saves a PNG.
import zlib  # noqa: F401
