"""The patch's part for SB3. It imports SB3, and so is loaded only once the program has."""

# A pickled env may name a module here before SB3 is imported. The patch then loads them all, which
# must happen before that module starts to run.
import stable_baselines3  # noqa: F401
