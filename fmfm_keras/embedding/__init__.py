"""Tables of embeddings: their lookup, dropout and penalty, and their sparse update."""
