"""The maths of each primitive, in float64 on logical axes."""
