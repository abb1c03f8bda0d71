"""From scenarios to answers: solve, repair and formulate, over one pipeline of chunks."""
