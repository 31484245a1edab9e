import os
import sys

# `python -m` puts the working folder first, where a user's own backends/ or yaml.py would shadow ours.
if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(os.path.abspath(__file__))):
    del sys.path[0]

from runner.cli import main

sys.exit(main())
