"""With this folder on PYTHONPATH, multiprocessing has only the start method that Windows has."""

import multiprocessing
from multiprocessing import context

spawn = context._concrete_contexts["spawn"]
context._concrete_contexts = {"spawn": spawn}
context._default_context._default_context = spawn
multiprocessing.get_all_start_methods = lambda: ["spawn"]
