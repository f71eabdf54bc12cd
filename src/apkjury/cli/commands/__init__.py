"""One module a command. Each defines `app`, and imports heavy code only when it runs."""
