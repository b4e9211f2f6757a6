"""`python -m csilink_lab` is the `csilink` command."""

from csilink_lab.cli.main import main

if __name__ == "__main__":
    main()
