from failgraph.storage import Above, Below, Condition, Reader, Store, Writer

__all__ = ["Above", "Below", "Condition", "Reader", "Store", "Writer"]
