"""`python -m skysift.cli`."""

from skysift.cli.main import main

main()
