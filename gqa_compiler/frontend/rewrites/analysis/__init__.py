"""What a graph computes, proved for every input. Nothing here changes the graph."""
