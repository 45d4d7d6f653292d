"""Learning from pictures that have no labels: the verb `pretrain`, and episodes of made-up classes."""
