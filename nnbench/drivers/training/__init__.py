"""What judges the backward pass of a recurrent network."""
