"""Matrix products: matmul_v2 and mul."""
