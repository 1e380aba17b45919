"""The mean or the sum of a whole array, or along some axes."""
