"""The documented limits. Input that exceeds one is rejected before any processing."""

from asd_edge import shared_constants

# These apply to the C library too. shared_constants.conf has their values.
MAX_SAMPLE_RATE = shared_constants.MAX_SAMPLE_RATE
MAX_CHANNELS = shared_constants.MAX_CHANNELS
MAX_FLOAT_PEAK = shared_constants.MAX_FLOAT_PEAK
MAX_CLIP_SECONDS = shared_constants.MAX_CLIP_SECONDS
MAX_ENGINE_BATCH = shared_constants.MAX_ENGINE_BATCH
MAX_THREADS = shared_constants.MAX_THREADS
MAX_MODEL_BYTES = shared_constants.MAX_MODEL_BYTES
MAX_MACHINES = shared_constants.MAX_MACHINES
MAX_NAME_LENGTH = shared_constants.MAX_NAME_LENGTH

# The lowest rate of recordings that a model is fitted to, in Hz.
MIN_SAMPLE_RATE = 1000
# The range of a model's full scale, in the unit of its samples.
MIN_FULL_SCALE, MAX_FULL_SCALE = 2.0**-20, 2.0**40
MAX_BATCH_CLIPS = 4096
MAX_CONFIG_BYTES = 2**20

# Bounds on a model's update history. The oldest entries are dropped first.
MAX_LOG_ENTRIES = 200
MAX_UNDO_STEPS = 10
MAX_UNDO_BYTES = 2**20
MAX_REPLACEMENT_UNDO_BYTES = 4 * 2**20  # The steps of `update`, which each hold a whole model.
MAX_KNOWN_FAULTS = 32
# The approximate cap on windows per enrolment, sampled across all of its audio.
MAX_ENROLLED_WINDOWS = 500

# The minimum normal audio for a threshold. A 60 s recording can lose one or two rejected clips.
MIN_NORMAL_SECONDS = 40
MIN_NORMAL_WINDOWS = 4
