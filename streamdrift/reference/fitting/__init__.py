"""From a log of normal records to a reference, in three passes and in bounded memory."""
