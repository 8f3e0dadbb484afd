"""How much input is accepted. Anything larger is refused before it costs time or memory."""

BODY_MB = 128
CONFIG_KB = 1024
CONFIG_DEPTH = 64
PHRASES = 2000
PHRASE_CHARACTERS = 200
PROMPTS = 64
IMAGE_MB = 512
IMAGE_MEGAPIXELS = 150
IMAGES_PER_TASK = 100
VIDEO_MB = 4096
TRACKS = 64
