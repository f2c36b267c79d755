"""The commands. Each imports the library only when it runs, to keep --help quick."""
