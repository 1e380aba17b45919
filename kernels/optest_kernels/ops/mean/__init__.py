"""The mean of a whole array, or along some axes."""
