"""`python -m foresift`."""

from foresift.app.main import main

if __name__ == "__main__":
    main()
