"""benchdnn's spelling of the recurrent drivers."""
