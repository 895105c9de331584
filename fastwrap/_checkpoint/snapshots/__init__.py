"""The state of any objects as plain data, and filling objects that were rebuilt with it.

Pickle will not do. It makes new objects where these must stay, and many envs pickle only their
constructor's arguments, so that they silently come back as new envs.
"""
