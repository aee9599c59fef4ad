"""From what the user asked for to a recipe: the settings, the methods' names and the defaults."""
