"""What the HTML report of each result shows: the blocks of its view, with tiles and charts."""
