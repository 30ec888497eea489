"""Each module has the pages and the actions of one screen."""
