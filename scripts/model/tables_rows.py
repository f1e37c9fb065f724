"""What the two halves of tables.py share."""

# A kind, and then its words.
Row = tuple[str, ...]
# In place of a layer or a model.
EVERY = "*"
# Parts that loaders add to names and remove from them. src/checkpoint/tables.rs has the same.
WRAPPERS = ("model", "language_model")


def plain(name: str) -> str:
    """A layer's name without numbers and wrappers."""
    return ".".join(part for part in name.split(".") if not part.isdigit() and part not in WRAPPERS)
