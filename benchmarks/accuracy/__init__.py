"""How much of the accuracy that wrong labels cost is won back, and how well they are found."""
