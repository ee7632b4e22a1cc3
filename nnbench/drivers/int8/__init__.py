"""The LSTM and the GRU with s8 weights. Their problem is recurrent/int8_problem.py."""
