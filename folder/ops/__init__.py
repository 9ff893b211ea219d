"""What each op means. The registry imports a built-in domain when a model first needs it."""
