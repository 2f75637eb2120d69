"""`python -m sagaflow` is the same as `sagaflow`."""

from sagaflow.cli import main

if __name__ == "__main__":
    main()
