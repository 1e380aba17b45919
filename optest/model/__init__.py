"""What a check is given and what it finds: plain data, which every other layer shares."""
