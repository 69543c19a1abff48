"""Reading the graph of a DAGMan job from its owner's files."""
