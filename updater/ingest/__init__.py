"""One pipeline from bytes to a delta. It holds no state, and so can run anywhere."""
