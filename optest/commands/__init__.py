"""One module per subcommand of `optest`."""
