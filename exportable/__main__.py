"""`python -m exportable`."""

from exportable.cli import main

if __name__ == "__main__":
    main()
