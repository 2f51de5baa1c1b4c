"""`python -m episodestore`, which is the `episodestore` command."""

from episodestore.cli.main import main

if __name__ == "__main__":
    main()
