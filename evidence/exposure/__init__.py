"""How far an incident has spread: from its commits through releases and artifacts to environments."""
