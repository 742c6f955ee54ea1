"""Small forwards, generated from the rules' idioms, and a comparison of each with its fixed self.

To cover a new rule, add lines to `idioms.py`. For a long run, from the project's root:

    PYTHONPATH=tests python -m generated 10000
"""
