"""What the LSTM, the GRU and the Elman network share. It is no driver itself."""
