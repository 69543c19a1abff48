"""HTCondor: the queue, the slots, and what we write back."""
