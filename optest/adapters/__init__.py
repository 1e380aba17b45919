"""Other libraries' arrays and devices. None of those libraries is imported until it is used."""
